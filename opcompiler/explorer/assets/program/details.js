// Everything about what is selected, with links to the ops and the fusions around it.

const MOST_LINKS = 40;

const opLink = (id, text = ops.get(id).name) =>
  link(text, fullName(ops.get(id)), () => selection.set({ ids: [id] }));

const fusionLink = (x) =>
  link(fusionName(x), "Select this fusion", () => selection.set({ fusion: x.fusion }));

function listed(items, content, most = MOST_LINKS) {
  const rest = items.length - most;
  return [...items.slice(0, most).map((x) => content(x)), rest > 0 && `and ${rest} more`];
}

class Details {
  constructor(pane) {
    this.body = html("div", { class: "scroller", tabindex: -1, "aria-live": "polite" });
    pane.furnish({}, this.body);
  }

  update() {
    if (this.body.contains(document.activeElement)) this.body.focus(); // Its link is about to go.
    this.body.scrollTop = 0;
    if (selection.isEmpty) {
      const hint = isCompiled
        ? "Select an op to see what it became, or a line to see where it came from."
        : "Select an op.";
      return fill(this.body, html("p", { class: "faint" }, hint));
    }
    const entry = ([term, content]) =>
      content.some(Boolean) && [html("dt", {}, term), html("dd", {}, content)];
    fill(this.body, html("dl", {}, this.entries().map(entry)));
  }

  entries() {
    const ids = [...selection.ops];
    if (selection.fusion !== undefined) return this.aboutFusion(fusions[selection.fusion]);
    if (ids.length === 1) return this.aboutOp(ops.get(ids[0]));
    return [["Ops", listed(ids, opLink, 8)], ...this.aboutWork(ids), this.partners()];
  }

  aboutFusion(fusion) {
    const part = ({ op, backward, share }) => {
      const name = (backward ? "∇" : "") + ops.get(op).name;
      return span("", opLink(op, name), span("faint", ` ${format.share(share)}`));
    };
    return [
      ["Fusion", [html("b", {}, fusionName(fusion)), span("faint", fusion.kind)]],
      ["Time", [fusion.seconds > 0 && timeText(fusion.seconds)]],
      ["Bytes", [format.bytes(fusion.bytes)]],
      ["Ops", listed(fusion.parts, part)],
    ];
  }

  aboutWork(ids) {
    const cost = (pass) => {
      const [seconds, flops, bytes] = ["seconds", "flops", "bytes"].map((x) =>
        costOf(ids, x, pass),
      );
      return [
        seconds && span("", timeText(seconds)),
        bytes && span("", `${format.count(flops)} FLOPs`),
        bytes && span("", format.bytes(bytes)),
      ];
    };
    const launch = ({ fusion, seconds }) => {
      const about = [fusion.kind, seconds > 0 && format.seconds(seconds)].filter(Boolean);
      return span("whole", fusionLink(fusion), " ", span("faint", about.join(", ")));
    };
    return [
      [span("key forward", "Forward"), cost(0)],
      [span("key backward", "Backward"), cost(1)],
      ["Runs as", listed(selection.launches, launch, 4)],
    ];
  }

  partners() {
    return [span("key fused", "Fused with"), listed([...selection.partners], opLink)];
  }

  aboutOp(op) {
    const value = (x) =>
      span(
        "",
        x.slot !== "_" && span("faint", `${x.slot}=`),
        ops.has(x.from) ? opLink(x.from, x.name) : x.name,
        " ",
        span("type", format.type(x.type)),
      );
    const attribute = ([name, text]) => span("", span("faint", `${name}=`), text);
    const notes = [
      op.engine !== null && engineName(op.engine),
      op.triton && "runs in Triton",
      op.cut && "a stage ends here for the host",
    ];
    return [
      ["Op", [html("b", {}, fullName(op)), span("faint", notes.filter(Boolean).join(", "))]],
      ...this.aboutWork([op.id]),
      ["Inputs", listed(op.inputs, value)],
      ["Outputs", listed(op.outputs, value)],
      ["Attributes", op.attrs.map(attribute)],
      this.partners(),
      ["Built at", [op.origin && span("faint", op.origin), op.source && span("", op.source)]],
      ["Read by", listed(readers.get(op.id), opLink)],
    ];
  }
}
