// A long list of rows, of which only those in view are in the document.

const ROW_HEIGHT = 18; // Also in rows.css.
const SPARE_ROWS = 6; // Drawn on either side of the view.
const MARKED = ["fused", "backward", "forward", "removed", "added", "found"]; // Last is on top.

/**
 * The `source` gives an item's `content`, its `kinds`, which are classes, and the `text` to copy.
 * It hears of a click or a step by key in `choose`, if it has that.
 */
class Rows {
  constructor(name, source) {
    this.source = source;
    this.items = [];
    this.drawn = new Map(); // Elements by index. They stay while in view, with any selected text.
    this.list = html("div", { class: "rows" });
    this.scroller = html("div", { class: "scroller", tabindex: 0, "aria-label": name }, this.list);
    this.marks = svg("svg", { class: "marks", preserveAspectRatio: "none", "aria-hidden": true });
    this.element = html("div", { class: "listing" }, this.scroller, this.marks);
    this.cursor = new Cursor(this);
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.paint()).observe(this.scroller);
    finder.watchers.push(() => this.redraw());
  }

  /** Changes the items. The cursor's, or else the first in view that is kept, holds its place. */
  show(items) {
    const { scrollTop, clientHeight } = this.scroller;
    const indices = new Map(items.map((item, index) => [item, index]));
    const first = Math.ceil(scrollTop / ROW_HEIGHT);
    const inView = range(first, first + Math.floor(clientHeight / ROW_HEIGHT));
    const kept = inView.filter((index) => indices.has(this.items[index]));
    const held = kept.includes(this.cursor.index) ? this.cursor.index : kept[0];
    const top = kept.length ? scrollTop + (indices.get(this.items[held]) - held) * ROW_HEIGHT : 0;
    const current = indices.get(this.cursor.item) ?? -1;
    this.items = items;
    this.cursor.moveTo(current);
    this.list.style.paddingTop = 0;
    this.list.style.height = `${items.length * ROW_HEIGHT}px`;
    this.forget();
    this.scroller.scrollTop = top;
    this.paint();
  }

  forget() {
    this.drawn.clear();
    this.holdWidth(this.scroller.scrollLeft);
    this.list.replaceChildren();
  }

  /** For when the content of items changes. */
  redraw() {
    this.forget();
    this.paint();
  }

  /** For when the kinds of items change. Also shows beside the scroll bar where each kind is. */
  paint() {
    const kinds = this.items.map((item) => this.source.kinds(item));
    const length = Math.max(kinds.length, this.scroller.clientHeight / ROW_HEIGHT, 1);
    const path = (kind) => {
      const runs = runsOf(indicesOf(kinds, (x) => x.includes(kind)));
      const d = runs.map(([first, last]) => `M0,${first}h1V${last + 1}h-1z`).join("");
      return d && svg("path", { class: `mark-${kind}`, d });
    };
    fill(assign(this.marks, { viewBox: `0 0 1 ${length}` }), MARKED.map(path));
    this.draw();
  }

  draw() {
    const { scrollTop, scrollLeft, clientHeight } = this.scroller;
    const rowAt = (y, spare) => clamp(Math.floor(y / ROW_HEIGHT) + spare, 0, this.items.length);
    const [first, end] = [
      rowAt(scrollTop, -SPARE_ROWS),
      rowAt(scrollTop + clientHeight, SPARE_ROWS),
    ];
    this.holdWidth(scrollLeft);
    for (const [index, row] of this.drawn) {
      if (index >= first && index < end) continue;
      row.remove();
      this.drawn.delete(index);
    }
    for (const index of range(first, end).reverse()) {
      const item = this.items[index];
      if (!this.drawn.has(index)) {
        const attributes = { "data-index": index, role: this.source.role };
        this.drawn.set(index, html("div", attributes, this.source.content(item)));
        this.list.insertBefore(this.drawn.get(index), this.drawn.get(index + 1) ?? null);
      }
      const kinds = classes("line", this.source.kinds(item), this.cursor.kinds(index));
      this.drawn.get(index).className = kinds;
    }
    this.list.style.paddingTop = `${first * ROW_HEIGHT}px`;
  }

  /** The list is as wide as the rows in view. This keeps it from jumping when they are short. */
  holdWidth(scrollLeft) {
    this.list.style.minWidth = `calc(100% + ${scrollLeft}px)`;
  }

  scrollTo(left, top) {
    this.holdWidth(left);
    this.scroller.scrollTo(left, top);
    this.draw();
  }

  /** Scrolls no further than it takes to show a row. */
  keepInView(index) {
    const { scrollLeft, scrollTop, clientHeight } = this.scroller;
    const top = index * ROW_HEIGHT;
    this.scrollTo(scrollLeft, clamp(scrollTop, top + ROW_HEIGHT - clientHeight, top));
  }

  /** Puts the cursor on a row, and shows it with those around it, and its part that is `marked`. */
  goTo(index, marked) {
    const { scrollTop, clientHeight, clientWidth } = this.scroller;
    const top = index * ROW_HEIGHT;
    const isInView = top >= scrollTop && top <= scrollTop + clientHeight - 3 * ROW_HEIGHT;
    const above = Math.floor(clientHeight / 3 / ROW_HEIGHT) * ROW_HEIGHT;
    this.cursor.moveTo(index);
    if (index < 0) return this.draw();
    this.scrollTo(0, isInView ? scrollTop : top - above);
    const part = marked && this.drawn.get(index)?.querySelector(marked);
    if (part && part.offsetLeft + Math.min(part.offsetWidth, clientWidth / 2) > clientWidth) {
      this.scrollTo(part.offsetLeft - clientWidth / 2, this.scroller.scrollTop);
    }
  }
}
