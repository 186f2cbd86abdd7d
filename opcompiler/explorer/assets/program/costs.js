// The sortable tables of what ops, fusions and types of op cost.

const WIDEST_COLUMN = 40; // Characters. The first and the last column show their text whole.

/** A column has a heading and a `value` to sort by. One with a `format` holds numbers. */
function costColumns() {
  const pair = (heading, key, format) =>
    [0, 1].map((pass) => ({
      heading: pass ? `∇ ${heading}` : heading,
      format,
      isBackward: pass === 1,
      value: (row) => costOf(row.forward, key, pass),
    }));
  return [
    ...pair("Time", "seconds", format.seconds),
    ...pair("FLOPs", "flops", format.count),
    ...pair("Bytes", "bytes", format.bytes),
  ];
}

function opSheet() {
  const rows = facts.ops.map((op) => ({ op, forward: [op.id], isOp: true }));
  return sheetOf("Ops", rows, [
    { heading: "Op", value: ({ op }) => op.name },
    ...costColumns(),
    { heading: "Result", value: ({ op }) => resultOf(op) },
    { heading: "Scope", value: ({ op }) => op.path.join("/") },
  ]);
}

function fusionSheet() {
  const time = { heading: "Time", format: format.seconds, value: (x) => x.seconds ?? 0 };
  const bytes = { heading: "Bytes", format: format.bytes, value: (x) => x.bytes };
  const kind = { heading: "Kind", value: (x) => x.kind };
  return sheetOf("Fusions", fusions, [
    { heading: "Fusion", value: fusionName },
    ...(isTimed ? [time, kind, bytes] : [bytes, kind]),
    { heading: "Ops", value: (x) => ownerNames(x).join(" ") },
  ]);
}

function typeSheet() {
  const types = new Map(facts.ops.map((op) => [typeOf(op), []]));
  for (const op of facts.ops) types.get(typeOf(op)).push(op.id);
  const rows = [...types].map(([name, forward]) => ({ name, forward }));
  return sheetOf("Types", rows, [
    { heading: "Type", value: (x) => x.name },
    ...costColumns(),
    { heading: "Count", format: format.whole, value: (x) => x.forward.length },
  ]);
}

/** A table of `rows`, without its empty columns, sorted by its first column of numbers. */
function sheetOf(name, rows, columns) {
  columns = columns.filter((column, index) => !index || rows.some(column.value));
  for (const column of columns) {
    const values = rows.map(column.value);
    if (column.format) column.largest = largest(values);
    const length = column.format ? 8 : largest(values.map((text) => text.length));
    const isWhole = column === columns[0] || column === columns.at(-1);
    column.width = clamp(length, column.heading.length + 1, isWhole ? Infinity : WIDEST_COLUMN);
  }
  return { name, rows, columns, by: columns.find((x) => x.format) ?? columns[0], descending: true };
}

class Costs {
  role = "row";

  constructor(pane) {
    this.pane = pane;
    const sheets = [opSheet(), fusionSheet(), typeSheet()];
    this.tabs = tabs(
      sheets,
      (sheet) => sheet.name,
      (sheet) => this.show(sheet),
    );
    this.head = html("div", { class: "head", role: "row" });
    this.rows = new Rows(pane.name, this);
    assign(this.rows.scroller, {
      onscroll: () => (this.head.scrollLeft = this.rows.scroller.scrollLeft),
    });
    const parts = Object.entries(peakMemory).map(([name, n]) => `${format.bytes(n)} ${name}`);
    const memory = `Peak memory: ${parts.join(" + ")}`;
    pane.furnish(
      { tabs: this.tabs.element, controls: this.rows.cursor.copyButton() },
      html("div", { class: "table", role: "table" }, this.head, this.rows.element),
      parts.length > 0 && html("div", { class: "status", title: memory }, span("about", memory)),
    );
    this.show(sheets[0]);
  }

  show(sheet) {
    this.sheet = sheet;
    this.tabs.press(sheet);
    const heading = (column) => {
      const sorter = button(column.heading, "Sort", () => this.sortBy(column));
      return assign(this.cell(column, sorter), { role: "columnheader" });
    };
    fill(this.head, sheet.columns.map(heading));
    this.sort();
    this.update(true);
  }

  sortBy(column) {
    const { sheet } = this;
    sheet.descending = sheet.by === column ? !sheet.descending : Boolean(column.format);
    sheet.by = column;
    this.sort();
  }

  sort() {
    const { rows, columns, by, descending } = this.sheet;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = by.format ? (a, b) => a - b : collator.compare;
    const sign = descending ? -1 : 1;
    this.rows.show(rows.toSorted((a, b) => sign * compare(by.value(a), by.value(b))));
    this.rows.scrollTo(this.rows.scroller.scrollLeft, 0);
    const order = descending ? "descending" : "ascending";
    columns.forEach((x, index) =>
      this.head.children[index].setAttribute("aria-sort", x === by ? order : "none"),
    );
  }

  cell(column, content) {
    const kinds = classes(column.format ? "amount" : "words", column.isBackward && "backward-pass");
    return html("div", { role: "cell", class: kinds, style: `--width: ${column.width}` }, content);
  }

  content(row) {
    return this.sheet.columns.map((column) => {
      const value = column.value(row);
      const text = column.format ? value > 0 && column.format(value) : coloured(value);
      const cell = assign(this.cell(column, text), { title: value });
      if (column.format) cell.style.setProperty("--share", value / column.largest);
      return cell;
    });
  }

  kinds(row) {
    return selection.kinds(row);
  }

  text(row) {
    return this.sheet.columns.map((column) => column.value(row)).join("\t");
  }

  choose(row, { passing }) {
    selection.set({ ids: row.forward, fusion: row.fusion }, { origin: this, passing });
  }

  update(reveal) {
    this.rows.paint();
    if (!reveal) return;
    this.pane.whenShown(() => this.rows.goTo(this.rows.items.findIndex((x) => selection.owns(x))));
  }
}
