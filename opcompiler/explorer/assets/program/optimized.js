// The optimized HLO. It leads to the instruction that takes an op's time, and says what that is.

class OptimizedListing extends CodeListing {
  constructor(pane, lines) {
    super(pane, lines);
    this.status = html("div", { class: "status" });
    pane.element.append(this.status);
    const firstLaunch = fusions[0]?.line ?? 0; // Thousands of lines of definitions may come first.
    this.rows.scrollTo(0, (firstLaunch - 1) * ROW_HEIGHT);
  }

  target() {
    if (selection.fusion !== undefined) return this.lines[fusions[selection.fusion].line];
    return this.lines[selection.launches[0]?.line] ?? super.target();
  }

  update(reveal) {
    super.update(reveal);
    this.describe(reveal ? (this.named() ?? this.target()) : this.rows.cursor.item);
  }

  step(by) {
    super.step(by);
    this.describe(this.rows.cursor.item);
  }

  whyAbsent() {
    const chosen = [...selection.ops].map((id) => ops.get(id));
    const isOnHost = (op) => op && (op.engine === 0 || op.cut || isOnHost(ops.get(op.parent)));
    let reason = "It needs no work, or XLA merged it away.";
    if (chosen.every(isOnHost)) reason = "The host runs it.";
    else if (chosen.every((op) => op.triton)) reason = "It is part of a Triton kernel.";
    return `${super.whyAbsent()} ${reason}`;
  }

  /** Says at the foot of the pane which launch a line is part of. */
  describe(line) {
    const fusion = fusions[line?.fusion];
    if (!fusion) {
      const hint = line ? "Nothing is launched for this line." : "Select a line to see its fusion.";
      return fill(this.status, span("about", hint));
    }
    const isForeign = selection.ops.size > 0 && !selection.fusions.has(fusion.fusion);
    const about = [
      isForeign && "No work of its own. In",
      html("b", {}, fusion.name),
      fusion.kind + (fusion.body ? ` of ${plural(ownersOf(fusion).length, "op")}` : ""),
      fusion.seconds > 0 && timeText(fusion.seconds),
    ];
    const jump = (text, title, index) => link(text, title, () => this.goTo(this.lines[index]));
    fill(
      this.status,
      span(
        "about",
        about.filter(Boolean).map((part) => span("", part)),
      ),
      fusion.body && jump("Body", "The instructions inside this fusion", fusion.body),
      fusion.body && jump("Launch", "The instruction that launches it", fusion.line),
    );
  }

  /** Goes to a line, and leaves the selected ops as they are. */
  goTo(line) {
    selection.set({ ids: [...selection.ops], fusion: selection.fusion, line: this.placeOf(line) });
    this.rows.scroller.focus();
  }

  /** A click on the name of a computation goes to it. Each stage has names of its own. */
  choose(line, how) {
    super.choose(line, how);
    if (!how.target?.matches(".callee")) return;
    const start = `${how.target.textContent} (`;
    const before = this.lines.slice(0, this.lines.indexOf(line));
    const definition = before.findLast((x) => x.text.startsWith(start));
    if (definition) this.goTo(definition);
  }
}
