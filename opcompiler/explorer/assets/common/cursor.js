// The current row of a list, and the range of rows to copy.
//
// The browser's own selection cannot hold rows that have left the document. So it serves only
// within one row, and a selection of more is kept here as two indices.

class Cursor {
  constructor(rows) {
    this.rows = rows;
    this.index = this.anchor = -1;
    this.pointerY = null; // While dragging.
    assign(rows.scroller, {
      onmousedown: (event) => this.press(event),
      onclick: (event) => this.click(event),
      onscroll: () => this.drag(this.pointerY),
      onkeydown: (event) => this.key(event),
    });
    assign(document, {
      onmousemove: (event) => this.drag(event.clientY),
      onmouseup: () => this.release(),
      oncopy: (event) => {
        const isOurs = document.activeElement === rows.scroller && getSelection().isCollapsed;
        if (isOurs && this.item) putOnClipboard(event, this.textOf(this.picked));
      },
    });
  }

  get item() {
    return this.rows.items[this.index];
  }

  get isRange() {
    return this.index !== this.anchor;
  }

  get picked() {
    const ends = [this.anchor, this.index];
    return this.rows.items.slice(Math.min(...ends), Math.max(...ends) + 1);
  }

  kinds(index) {
    const isPicked = this.isRange && (index - this.anchor) * (index - this.index) <= 0;
    return [index === this.index && "cursor", isPicked && "picked"];
  }

  moveTo(index, extend = false) {
    this.index = index;
    if (!extend || this.anchor < 0) this.anchor = index;
    this.rows.list.classList.toggle("ranging", this.isRange);
  }

  press(event) {
    const row = event.target.closest(".line");
    if (!row || event.button !== 0) return;
    if (event.shiftKey) {
      event.preventDefault();
      this.rows.scroller.focus();
    }
    this.pointerY = event.clientY;
    this.moveTo(Number(row.dataset.index), event.shiftKey);
    this.rows.draw();
  }

  drag(y) {
    if (this.pointerY === null) return;
    this.pointerY = y;
    const index = Math.floor((y - this.rows.list.getBoundingClientRect().top) / ROW_HEIGHT);
    this.moveTo(clamp(index, 0, this.rows.items.length - 1), true);
    this.rows.draw();
  }

  release() {
    if (this.pointerY !== null && this.isRange) getSelection().removeAllRanges();
    this.pointerY = null;
  }

  click(event) {
    if (!event.target.closest(".line") || this.isRange || !getSelection().isCollapsed) return;
    this.rows.source.choose?.(this.item, { target: event.target });
  }

  key(event) {
    const last = this.rows.items.length - 1;
    const targets = { ArrowDown: this.index + 1, ArrowUp: this.index - 1, Home: 0, End: last };
    const isAll = event.key === "a" && (event.ctrlKey || event.metaKey);
    if (last < 0 || event.altKey || !(isAll || Object.hasOwn(targets, event.key))) return;
    event.preventDefault();
    getSelection().removeAllRanges();
    if (isAll) {
      this.moveTo(last);
      this.moveTo(0, true);
      return this.rows.draw();
    }
    this.moveTo(clamp(targets[event.key], 0, last), event.shiftKey);
    this.rows.keepInView(this.index);
    if (!event.shiftKey) this.rows.source.choose?.(this.item, { passing: true });
  }

  /** An item's text may be a list of any number of lines. */
  textOf(items) {
    return items.flatMap((item) => this.rows.source.text(item)).join("\n");
  }

  copyButton() {
    const element = button("Copy", "Copy the selected lines, or all that the pane lists", () => {
      const text = this.textOf(this.isRange ? this.picked : this.rows.items);
      // A notebook's frame is refused `navigator.clipboard`, but not this.
      const put = (event) => putOnClipboard(event, text);
      addEventListener("copy", put);
      element.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
      removeEventListener("copy", put);
      setTimeout(() => (element.textContent = "Copy"), 1200);
    });
    return element;
  }
}

function putOnClipboard(event, text) {
  event.clipboardData.setData("text/plain", text);
  event.preventDefault();
}
