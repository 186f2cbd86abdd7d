// The program after each of the compiler's passes, and what each changed.

const SIGNS = { added: "+", removed: "-" };

class Passes {
  constructor(pane, passes) {
    Object.assign(this, { pane, passes, view: "Diff" });
    const label = (pass, index = passes.indexOf(pass)) => [
      span(classes("name", index && !pass.lines && "faint"), pass.name),
      pass.added > 0 && span("plus", `+${pass.added}`),
      pass.removed > 0 && span("minus", `−${pass.removed}`),
    ];
    this.list = tabs(passes, label, (pass) => this.show(pass, this.view));
    this.views = tabs(["Diff", "Text"], String, (view) => this.show(this.pass, view));
    this.rows = new Rows(pane.name, this);
    this.status = html("div", { class: "status" });
    assign(this.list.element, { class: "passes", onkeydown: (event) => this.key(event) });
    pane.furnish(
      { tabs: this.views.element, controls: this.rows.cursor.copyButton() },
      this.list.element,
      this.rows.element,
      this.status,
    );
    this.show(passes.slice(1).find((pass) => pass.lines) ?? passes[0], this.view);
  }

  show(pass, view) {
    Object.assign(this, { pass, view });
    this.list.press(pass);
    this.views.press(view);
    this.rows.show(this.linesOf(pass));
    fill(this.status, span("about", pass.about));
    finder.recount();
  }

  /** A pass that changed nothing has the text of the one before. A new form has no diff. */
  linesOf(pass) {
    const index = this.passes.indexOf(pass);
    if (this.view === "Diff" && (pass.diff.length || !pass.lines)) {
      return pass.diff.length ? pass.diff : [{ text: "It changed nothing.", heading: true }];
    }
    const { lines } = this.passes.slice(0, index + 1).findLast((x) => x.lines);
    return lines.map((text, at) => ({ text, number: at + 1 }));
  }

  key(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const index = clamp(this.passes.indexOf(this.pass) + step, 0, this.passes.length - 1);
    this.list.buttons[index].focus();
    this.show(this.passes[index], this.view);
  }

  content(line) {
    if (line.heading) return coloured(line.text);
    const margin = line.number
      ? span("number", `${line.number}`)
      : span("sign", SIGNS[line.change]);
    return [margin, coloured(line.text, HLO)];
  }

  kinds(line) {
    return [line.change, line.heading && "heading", finder.finds(line.text) && "found"];
  }

  /** A diff is copied as a unified one. */
  text(line) {
    return line.number || line.heading ? line.text : (SIGNS[line.change] ?? " ") + line.text;
  }

  get place() {
    return {
      name: this.pane.name,
      noun: "line",
      pane: this.pane,
      matches: () => indicesOf(this.rows.items, (line) => finder.finds(line.text)),
      go: (index) => this.rows.goTo(index, ".match"),
    };
  }
}
