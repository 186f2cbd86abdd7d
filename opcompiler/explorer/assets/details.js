// Everything about the selected op, with links to the ops around it.

const MOST_LINKS = 40;

function link(id, text = ops.get(id).name) {
  const attributes = { class: "link", title: fullName(ops.get(id)) };
  return html("button", { ...attributes, onclick: () => selection.set([id]) }, text);
}

function links(ids) {
  const rest = ids.length - MOST_LINKS;
  return [...ids.slice(0, MOST_LINKS).map((id) => link(id)), rest > 0 && `and ${rest} more`];
}

class Details {
  constructor(section) {
    this.body = html("div", { class: "scroller", "aria-live": "polite" });
    const key = (kind, text) => span(`key ${kind}`, text);
    const keys = [
      key("forward", "forward"),
      key("backward", "backward"),
      key("fused", "fused with"),
    ];
    pane(section, [span("count"), facts.fusions && keys], this.body);
  }

  update() {
    const chosen = [...selection.ops].map((id) => ops.get(id));
    if (!chosen.length) {
      const hint = facts.fusions
        ? "Select an op to see what it became, or a line to see where it came from."
        : "Select an op.";
      return this.body.replaceChildren(html("p", { class: "faint" }, hint));
    }
    const rows = chosen.length > 1 ? [["Ops", links([...selection.ops])]] : this.about(chosen[0]);
    const total = (key, pass) => sum(chosen.map((op) => op[key]?.[pass] ?? 0));
    const cost = (pass) =>
      [
        total("bytes", pass) && `${format.count(total("flops", pass))} FLOPs`,
        total("bytes", pass) && format.bytes(total("bytes", pass)),
        total("seconds", pass) && format.seconds(total("seconds", pass)),
      ]
        .filter(Boolean)
        .join(", ");
    rows.splice(2, 0, ["Fused with", links([...selection.partners])]);
    rows.push(["Forward", [cost(0)]], ["Backward", [cost(1)]]);
    const entries = rows
      .filter(([, content]) => content.some(Boolean))
      .map(([term, content]) => [html("dt", {}, term), html("dd", {}, content)]);
    this.body.replaceChildren(html("dl", {}, entries));
  }

  about(op) {
    const value = (x) => {
      const name = x.from === null || x.from === undefined ? x.name : link(x.from, x.name);
      return span(
        "",
        x.slot !== "_" && span("faint", `${x.slot}=`),
        name,
        span("type", ` ${x.type}`),
      );
    };
    const readers = facts.ops.filter((x) => x.inputs.some((input) => input.from === op.id));
    const notes = [op.engine !== null && engineName(op.engine), op.triton && "runs in Triton"];
    notes.push(op.cut && "a stage ends here for the host");
    return [
      ["Op", [html("b", {}, fullName(op)), span("faint", notes.filter(Boolean).join(", "))]],
      ["Built at", [op.origin && span("faint", op.origin), op.source && span("", op.source)]],
      ["Inputs", op.inputs.map(value)],
      ["Outputs", op.outputs.map(value)],
      ["Attributes", op.attrs.map(([name, text]) => span("", span("faint", `${name}=`), text))],
      ["Read by", links(readers.map((x) => x.id))],
    ];
  }
}
