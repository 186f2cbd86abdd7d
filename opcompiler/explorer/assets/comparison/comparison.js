// Two texts side by side. Both sides list the same items: rows, and folds of unchanged rows.

const CONTEXT = 3; // Unchanged rows that stay in view on either side of a change.
const SHORTEST_FOLD = 4;

/** The rows of one stage of the compiler, and which of them are folded. */
class Stage {
  constructor({ name, rows }) {
    this.name = name;
    this.rows = rows.map(([left, right, changed], index) => ({
      sides: [left, right],
      changed,
      index,
    }));
    this.changes = runsOf(indicesOf(this.rows, (row) => row.changed)).map(([first]) => first);
    this.fold();
  }

  fold() {
    const isNear = (_, index) =>
      this.rows.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).some((x) => x.changed);
    const runs = runsOf(indicesOf(this.rows, (row, index) => !isNear(row, index)));
    this.folds = runs
      .map(([first, last]) => ({ index: first, folded: this.rows.slice(first, last + 1) }))
      .filter((fold) => fold.folded.length >= SHORTEST_FOLD);
  }

  /** Unfolds the fold that holds a row, if there is one. */
  unfold(index) {
    this.folds = this.folds.filter((x) => index < x.index || index >= x.index + x.folded.length);
  }

  get items() {
    const folds = new Map(this.folds.map((fold) => [fold.index, fold]));
    const items = [];
    for (let index = 0; index < this.rows.length; index += items.at(-1).folded?.length ?? 1) {
      items.push(folds.get(index) ?? this.rows[index]);
    }
    return items;
  }
}

/** The left side, 0, or the right, 1. A row has a line number and a text for each, or null. */
class Side {
  constructor(side, pane, comparison) {
    Object.assign(this, { side, pane, comparison });
    this.rows = new Rows(pane.name, this);
    pane.furnish({ controls: this.rows.cursor.copyButton() }, this.rows.element);
  }

  content(item) {
    if (item.folded) return span("code", `⋯ ${plural(item.folded.length, "unchanged line")}`);
    if (!item.sides[this.side]) return [];
    const [number, text] = item.sides[this.side];
    const isEdited = item.changed && item.sides.every(Boolean);
    if (isEdited) item.parts ??= changedParts(...item.sides.map((line) => line[1]));
    const syntax = this.comparison.stage.name === "triton" ? PYTHON : HLO;
    return [span("number", `${number}`), coloured(text, syntax, item.parts?.[this.side])];
  }

  kinds(item) {
    const isFound = finder.query && this.text(item).some((text) => finder.finds(text));
    if (item.folded) return ["heading", "fold", isFound && "found"];
    if (!item.sides[this.side]) return ["gap"];
    return [item.changed && ["removed", "added"][this.side], isFound && "found"];
  }

  text(item) {
    return (item.folded ?? [item]).flatMap((row) => row.sides[this.side]?.[1] ?? []);
  }

  choose(item, { passing }) {
    this.comparison.choose(item, passing);
  }
}

class Comparison {
  /** `moved` is told the number of the change that the reader goes to, from 0, or else -1. */
  constructor(panes, moved) {
    this.moved = moved;
    this.sides = panes.map((pane, side) => new Side(side, pane, this));
    for (const { rows } of this.sides) {
      assign(rows.scroller, {
        onscroll: () => this.align(rows),
        onkeydown: (event) => {
          if (event.key === "Enter" && rows.cursor.item) this.choose(rows.cursor.item, false);
        },
      });
    }
  }

  /** Scrolls the other side as far as this one, unless this one has only followed it. */
  align(leader) {
    const { scrollLeft, scrollTop } = leader.scroller;
    if (leader.aligned === `${scrollLeft},${scrollTop}`) return;
    for (const { rows, pane } of this.sides) {
      pane.whenShown(() => {
        if (rows !== leader) rows.scrollTo(scrollLeft, scrollTop);
        rows.aligned = `${rows.scroller.scrollLeft},${rows.scroller.scrollTop}`;
      });
    }
  }

  show(stage) {
    this.stage = stage;
    this.at = -1; // The index of the current row.
    this.list();
    for (const { side, pane } of this.sides) {
      const count = stage.rows.filter((row) => row.changed && row.sides[side]).length;
      fill(
        pane.count,
        count > 0 && span(side ? "plus" : "minus", "−+"[side] + format.whole(count)),
      );
    }
    finder.recount();
    this.moved(-1);
    this.step(1);
  }

  list() {
    const { items } = this.stage;
    for (const { rows } of this.sides) rows.show(items);
  }

  switchFolds() {
    if (this.stage.folds.length) this.stage.folds = [];
    else this.stage.fold();
    this.list();
  }

  /** A click on a fold opens it. A step by key only passes over it. */
  choose(item, passing) {
    this.at = item.index;
    for (const { rows } of this.sides) {
      rows.cursor.moveTo(rows.items.indexOf(item));
      rows.draw();
    }
    if (item.folded && !passing) {
      this.stage.unfold(item.index);
      this.list();
    }
  }

  /** Shows a row, with its part that is `marked` on the right side, or else on the left. */
  goTo(index, marked) {
    this.at = index;
    this.stage.unfold(index);
    this.list();
    const at = this.sides[0].rows.items.indexOf(this.stage.rows[index]);
    for (const { rows } of this.sides) rows.goTo(at, marked);
    const shown = this.sides.filter((side) => !side.pane.element.hidden).map((side) => side.rows);
    this.align(shown.findLast((rows) => rows.drawn.get(at)?.querySelector(marked)) ?? shown[0]);
  }

  step(by) {
    const { changes } = this.stage;
    if (!changes.length) return;
    this.goTo(nextStop(changes, this.at, by), ".change");
    this.moved(changes.indexOf(this.at));
  }

  get place() {
    const isFound = (row) => row.sides.some((line) => line && finder.finds(line[1]));
    return {
      name: "Lines",
      noun: "line",
      matches: () => indicesOf(this.stage.rows, isFound),
      go: (index) => this.goTo(index, ".match"),
    };
  }
}
