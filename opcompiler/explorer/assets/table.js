// The sortable tables of what ops and fusions cost.

/** A column has a heading and a `value` to sort by. One with a `format` holds numbers. */
function opColumns() {
  const pair = (heading, key, format) => [
    { heading, format, value: ({ op }) => op[key]?.[0] ?? 0 },
    { heading: `∇ ${heading}`, format, value: ({ op }) => op[key]?.[1] ?? 0, pass: "backward" },
  ];
  return [
    { heading: "Op", value: ({ op }) => op.name },
    { heading: "Scope", value: ({ op }) => op.path.join("/") },
    { heading: "Result", value: ({ op }) => format.type(op.outputs[0]?.type ?? "") },
    ...pair("Time", "seconds", format.seconds),
    ...pair("FLOPs", "flops", format.count),
    ...pair("Bytes", "bytes", format.bytes),
  ];
}

function fusionColumns() {
  const isStaged = fusions.some((fusion) => fusion.stage);
  const names = (ids, sign) => (ids ?? []).map((id) => sign + ops.get(id).name);
  return [
    { heading: "Fusion", value: (x) => (isStaged ? `stage ${x.stage}: ${x.name}` : x.name) },
    {
      heading: "Ops",
      value: (x) => [...names(x.forward, ""), ...names(x.backward, "∇")].join(" "),
    },
    { heading: "Time", format: format.seconds, value: (x) => x.seconds ?? 0 },
    { heading: "Bytes", format: format.bytes, value: (x) => x.bytes },
  ];
}

/** A table of `rows`, without its empty columns, sorted by its first column of numbers. */
function sheet(name, rows, columns) {
  for (const column of columns.filter((x) => x.format)) {
    column.largest = rows.reduce((most, row) => Math.max(most, column.value(row)), 0);
  }
  columns = columns.filter((column, index) => !index || rows.some(column.value));
  return { name, rows, columns, by: columns.find((x) => x.format) ?? columns[0], descending: true };
}

class Table {
  constructor(section) {
    const opRows = facts.ops.map((op) => ({ op, forward: [op.id], isOp: true }));
    this.sheets = [
      sheet("Ops", opRows, opColumns()),
      sheet("Fusions", [...fusions], fusionColumns()),
    ];
    this.tabs = this.sheets.map((x) => html("button", { onclick: () => this.show(x) }, x.name));
    this.head = html("div", { class: "head", role: "row" });
    this.rows = html("div", { class: "rows", role: "rowgroup" });
    this.scroller = html("div", { class: "scroller", tabindex: 0 }, this.rows);
    const table = html("div", { class: "table", role: "table" }, this.head, this.scroller);
    pane(section, [this.tabs, span("count", Table.memory())], table);
    this.draw = windowed(this.scroller, (first, end) => this.drawRows(first, end));
    this.show(this.sheets[0]);
  }

  static memory() {
    const parts = Object.entries(peakMemory()).map(([name, n]) => `${format.bytes(n)} ${name}`);
    return parts.length ? `Peak memory: ${parts.join(" + ")}` : "";
  }

  show(sheet) {
    this.sheet = sheet;
    this.tabs.forEach((tab, i) => tab.setAttribute("aria-pressed", this.sheets[i] === sheet));
    const heading = (column) => {
      const button = html("button", { onclick: () => this.sortBy(column) }, column.heading);
      return html(
        "div",
        { role: "columnheader", class: column.format ? "amount" : "words" },
        button,
      );
    };
    this.head.replaceChildren(...sheet.columns.map(heading));
    this.rows.style.height = `${sheet.rows.length * LINE_HEIGHT}px`;
    this.sort();
  }

  sortBy(column) {
    const { sheet } = this;
    sheet.descending = sheet.by === column ? !sheet.descending : Boolean(column.format);
    sheet.by = column;
    this.sort();
  }

  sort() {
    const { rows, columns, by, descending } = this.sheet;
    const compare = by.format
      ? (a, b) => a - b
      : new Intl.Collator("en", { numeric: true }).compare;
    rows.sort((a, b) => (descending ? -1 : 1) * compare(by.value(a), by.value(b)));
    const order = descending ? "descending" : "ascending";
    columns.forEach((x, i) =>
      this.head.children[i].setAttribute("aria-sort", x === by ? order : "none"),
    );
    this.scroller.scrollTop = 0;
    this.draw();
  }

  drawRows(first, end) {
    const cell = (row, column) => {
      const value = column.value(row);
      if (!column.format) return html("div", { role: "cell", class: "words", title: value }, value);
      const attributes = { role: "cell", class: `amount ${column.pass ?? ""}-pass`, title: value };
      const element = html("div", attributes, value > 0 && column.format(value));
      element.style.setProperty("--share", `${(100 * value) / column.largest}%`);
      return element;
    };
    const rows = this.sheet.rows.slice(first, end).map((row) => {
      const isFound = row.op ? selection.matches.has(row.op.id) : selection.finds(row.name);
      const attributes = {
        role: "row",
        class: `line ${selection.light(row)} ${isFound ? "found" : ""}`,
      };
      attributes.onclick = () => selection.set(ownersOf(row), this);
      return html(
        "div",
        attributes,
        this.sheet.columns.map((column) => cell(row, column)),
      );
    });
    this.rows.style.paddingTop = `${first * LINE_HEIGHT}px`;
    this.rows.replaceChildren(...rows);
  }

  update(reveal) {
    const isOwn = (row) => ownersOf(row).some((id) => selection.ops.has(id));
    if (reveal) scrollToRow(this.scroller, this.sheet.rows.findIndex(isOwn));
    this.draw();
  }
}

/** The sizes of what the hungriest stage holds. */
function peakMemory() {
  const total = (sizes) => sum(Object.values(sizes));
  return facts.memory.reduce((most, sizes) => (total(sizes) > total(most) ? sizes : most), {});
}
