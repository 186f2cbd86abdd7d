// The panes that list lines, each of which is for some ops.

class Listing {
  noun = "line";

  constructor(pane, lines) {
    Object.assign(this, { pane, lines });
    this.rows = new Rows(pane.name, this);
    this.rows.show(lines);
    this.absence = html("p", { class: "absence" });
    this.rows.element.append(this.absence);
    const controls = [
      button("↑", "The previous lines of the selection (p)", () => this.step(-1)),
      button("↓", "The next lines of the selection (n)", () => this.step(1)),
      this.rows.cursor.copyButton(),
    ];
    pane.furnish({ controls }, this.rows.element);
  }

  kinds(line) {
    return selection.kinds(line);
  }

  text(line) {
    return line.text;
  }

  /** The lines to list. */
  visible() {
    return this.lines;
  }

  placeOf(line) {
    return { pane: this.pane.id, index: this.lines.indexOf(line) };
  }

  /** The line that the selection names, if it is one of these. */
  named() {
    return selection.line?.pane === this.pane.id ? this.lines[selection.line.index] : undefined;
  }

  /** The line to show for the selection: one that is for its op alone, if there is any. */
  target() {
    const own = this.lines.filter((line) => selection.owns(line));
    return own.find((line) => ownersOf(line).length === 1 && !line.heading) ?? own[0];
  }

  update(reveal) {
    const visible = this.visible();
    if (visible === this.rows.items) this.rows.paint();
    else this.rows.show(visible);
    const own = this.lines.filter((line) => selection.owns(line)).length;
    const total = plural(this.lines.length, this.noun);
    this.pane.count.textContent = selection.ops.size ? `${format.whole(own)} of ${total}` : total;

    const target = this.named() ?? this.target();
    this.absence.textContent = target || selection.isEmpty ? "" : this.whyAbsent();
    if (!reveal) return;
    if (this.named()) this.pane.bringUp();
    const marked = this.named() && ".match";
    this.pane.whenShown(() => this.rows.goTo(this.rows.items.indexOf(target), marked));
  }

  whyAbsent() {
    const [id] = selection.ops;
    return `Nothing here is for ${selection.ops.size === 1 ? ops.get(id).name : "the selection"}.`;
  }

  /** Goes to the next or the previous run of lit lines. */
  step(by) {
    const runs = runsOf(indicesOf(this.rows.items, (line) => selection.owns(line)));
    if (!runs.length) return;
    const stops = runs.map(([first]) => first);
    this.rows.goTo(nextStop(stops, this.rows.cursor.index, by));
  }

  /** Selects the ops of a line. One that is for none leaves them as they are. */
  choose(line, { passing, origin = this }) {
    const owners = [ownersOf(line), ownersOf(fusions[line.fusion] ?? {}), [...selection.ops]];
    const ids = owners.find((x) => x.length);
    selection.set({ ids, line: this.placeOf(line) }, { origin, passing });
  }

  /** This pane as a place to search. */
  get place() {
    return {
      name: this.pane.name,
      noun: this.noun,
      pane: this.pane,
      matches: () => this.lines.filter((line) => finder.finds(line.text)),
      go: (line) => this.choose(line, { passing: true, origin: null }),
    };
  }
}

class SourceListing extends Listing {
  content(line) {
    if (line.heading) return coloured(line.text);
    return [span("number", `${line.number}`), coloured(line.text, PYTHON)];
  }
}

class OpListing extends Listing {
  noun = "op";

  constructor(pane) {
    super(
      pane,
      facts.ops.map((op) => ({ op, forward: [op.id], isOp: true })),
    );
  }

  /** The search finds ops without this pane. */
  get place() {
    return undefined;
  }

  /** The class and the text of each part of a line. */
  parts({ op }) {
    const types = (values) => {
      const known = values.map((x) => format.type(x.type)).filter(Boolean);
      return [...known.slice(0, 4), ...(known.length > 4 ? ["…"] : [])].join(", ");
    };
    return [
      ["name", `${op.name} `],
      ["type", types(op.outputs)],
      ["faint", types(op.inputs) && ` ← ${types(op.inputs)}`],
      ["faint", op.path.length ? `  in ${op.path.join("/")}` : ""],
    ];
  }

  content(line) {
    const parts = this.parts(line).map(([kind, text]) => span(kind, coloured(text)));
    return [span(`engine ${engineClass(line.op.engine)}`), parts];
  }

  text(line) {
    return this.parts(line)
      .map(([, text]) => text)
      .join("");
  }
}

/** Generated code, with each line's op in the margin. It obeys "Only selected". */
class CodeListing extends Listing {
  get syntax() {
    return HLO;
  }

  visible() {
    if (!selection.only || selection.isEmpty) return this.lines;
    const named = this.named();
    return this.lines.filter((line) => line.heading || line === named || selection.light(line));
  }

  content(line) {
    if (line.heading) return assign(coloured(line.text), { title: line.text });
    const names = ownerNames(line);
    const name = names.length > 1 ? `${names[0]} +${names.length - 1}` : (names[0] ?? "");
    // A long name loses its middle, as its end has the op's number.
    const short = name.length > 20 ? `${name.slice(0, 8)}…${name.slice(-11)}` : name;
    const gutter = html("span", { class: "gutter", title: names.join(", ") }, short);
    return [gutter, coloured(line.text, this.syntax)];
  }
}

class TritonListing extends CodeListing {
  /** A kernel's heading is long, so each of its clauses gets a row. */
  constructor(pane, lines) {
    const clauses = (line) => line.text.split(/(?<=;) /).map((text) => ({ ...line, text }));
    super(
      pane,
      lines.flatMap((line) => (line.heading ? clauses(line) : line)),
    );
  }

  get syntax() {
    return PYTHON;
  }
}
