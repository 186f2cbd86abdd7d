// Panes of lines. Only the lines in view are in the document, so that long ones stay quick.

const LINE_HEIGHT = 18;

/** Calls `draw` with the range of rows that a scrolling element has in view, as that changes. */
function windowed(scroller, draw) {
  let drawn = [];
  const inView = () => {
    const first = Math.max(0, Math.floor(scroller.scrollTop / LINE_HEIGHT) - 6);
    return [first, first + Math.ceil(scroller.clientHeight / LINE_HEIGHT) + 12];
  };
  const redraw = () => draw(...(drawn = inView()));
  const follow = () => inView().some((row, index) => row !== drawn[index]) && redraw();
  scroller.addEventListener("scroll", follow);
  new ResizeObserver(follow).observe(scroller);
  return redraw;
}

function scrollToRow(scroller, index, always = false) {
  const { scrollTop, clientHeight } = scroller;
  const top = index * LINE_HEIGHT;
  const isInView = top >= scrollTop && top <= scrollTop + clientHeight - 3 * LINE_HEIGHT;
  if (index >= 0 && (always || !isInView)) scroller.scrollTop = top - clientHeight / 4;
}

class Listing {
  /** `content` makes the children of a line's element. A `filtered` pane obeys "Only selected". */
  constructor(section, lines, content, { filtered = false } = {}) {
    Object.assign(this, { lines, content, filtered, shown: lines, stops: [], cursor: null });
    this.count = span("count");
    this.rows = html("div", { class: "rows" });
    this.scroller = html("div", { class: "scroller", tabindex: 0 }, this.rows);
    this.marks = html("canvas", { class: "marks", width: 1, height: 400 });
    const step = (by, sign, title) =>
      html("button", { title, "aria-label": title, onclick: () => this.step(by) }, sign);
    const controls = [this.count, step(-1, "↑", "Previous (p)"), step(1, "↓", "Next (n)")];
    pane(section, controls, html("div", { class: "listing" }, this.scroller, this.marks));
    this.draw = windowed(this.scroller, (first, end) => this.drawRows(first, end));
    this.scroller.onkeydown = (event) => this.key(event);
    this.scroller.onclick = (event) => {
      const row = event.target.closest(".line");
      if (row && getSelection().isCollapsed) this.choose(this.shown[row.dataset.index]);
    };
  }

  isFound(line) {
    return line.isOp ? selection.matches.has(line.forward[0]) : selection.finds(line.text);
  }

  update(reveal) {
    const narrowed = this.filtered && selection.only && selection.ops.size;
    const before = this.shown;
    this.shown = narrowed ? this.lines.filter((x) => x.heading || selection.light(x)) : this.lines;
    const kinds = this.shown.map((x) => (this.isFound(x) ? "found" : selection.light(x)));
    const wanted = selection.query ? ["found"] : ["forward", "backward"];
    const hits = kinds.map((kind) => wanted.includes(kind));
    this.stops = [...hits.keys()].filter((index) => hits[index] && !hits[index - 1]);
    const total = plural(this.lines.length, this.lines[0]?.isOp ? "op" : "line");
    const isActive = selection.query || selection.ops.size;
    this.count.textContent = isActive ? `${sum(hits)} of ${total}` : total;
    this.rows.style.height = `${this.shown.length * LINE_HEIGHT}px`;
    this.drawMarks(kinds);
    if (reveal) {
      this.cursor = null;
      const isOwn = (line) => ["forward", "backward"].includes(selection.light(line));
      const isSole = (line) => isOwn(line) && ownersOf(line).length === 1 && !line.heading;
      const sole = this.shown.findIndex(isSole);
      scrollToRow(this.scroller, sole < 0 ? this.shown.findIndex(isOwn) : sole);
    } else if (before !== this.shown) {
      scrollToRow(this.scroller, this.shown.indexOf(this.cursor));
    }
    this.draw();
  }

  drawRows(first, end) {
    const rows = this.shown.slice(first, end).map((line, offset) => {
      const kinds = [line.heading && "heading", this.isFound(line) && "found"];
      kinds.push(selection.light(line), line === this.cursor && "cursor");
      const attributes = { class: ["line", ...kinds.filter(Boolean)].join(" ") };
      attributes["data-index"] = first + offset;
      return html("div", attributes, line.heading ? span("", line.text) : this.content(line));
    });
    this.rows.style.paddingTop = `${first * LINE_HEIGHT}px`;
    this.rows.replaceChildren(...rows);
  }

  /** Shows beside the scroll bar where the lit lines are. */
  drawMarks(kinds) {
    const context = this.marks.getContext("2d");
    const { height } = this.marks;
    const scale = height / Math.max(kinds.length, this.scroller.clientHeight / LINE_HEIGHT);
    const colours = getComputedStyle(this.marks);
    context.clearRect(0, 0, 1, height);
    for (const kind of ["fused", "backward", "forward", "found"]) {
      context.fillStyle = colours.getPropertyValue(`--${kind}`);
      kinds.forEach((x, i) => x === kind && context.fillRect(0, i * scale, 1, Math.max(scale, 2)));
    }
  }

  /** Goes to the next or the previous run of lit lines, or of lines that the search finds. */
  step(by) {
    const at = this.cursor ? this.shown.indexOf(this.cursor) : (this.stops[0] ?? 0);
    const next = by > 0 ? this.stops.find((x) => x > at) : this.stops.findLast((x) => x < at);
    const index = next ?? this.stops.at(by > 0 ? 0 : -1) ?? -1;
    this.cursor = this.shown[index] ?? null;
    scrollToRow(this.scroller, index, true);
    this.draw();
  }

  choose(line) {
    this.cursor = line;
    const owners = ownersOf(line);
    selection.set(owners.length ? owners : ownersOf(fusions[line.fusion] ?? {}), this);
  }

  key(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by) return;
    event.preventDefault();
    const isAt = (x) => (this.cursor ? x === this.cursor : selection.light(x) === "forward");
    let index = this.shown.findIndex(isAt) + by;
    while (this.shown[index] && !ownersOf(this.shown[index]).length) index += by;
    if (!this.shown[index]) return;
    this.choose(this.shown[index]);
    scrollToRow(this.scroller, this.shown.indexOf(this.cursor));
  }
}

const HLO_TOKENS = new RegExp(
  [
    /(?<faint>,? (?:metadata=\{|loc\(.*\)$).*)/,
    /(?<type>tensor<[^>]*>|\b(?:pred|[a-z]+\d+)\[[\d,]*\])/,
    /(?<word>\b(?:stablehlo|chlo|func)\.\w+|(?<= )[a-z][\w-]*(?=\())/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);
const PYTHON_TOKENS = new RegExp(
  [
    /(?<faint>#.*)/,
    /(?<type>"[^"]*"|'[^']*')/,
    /(?<word>\b(?:def|class|return|with|as|for|in|if|else|import|from|lambda|tl\.\w+)\b)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

function coloured(text, tokens) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(tokens)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(end, match.index), span(kind, match[0]));
    end = match.index + match[0].length;
  }
  return span("code", parts, text.slice(end));
}

/** A name without its middle, as its end has the op's number. */
const shortened = (name) => (name.length > 16 ? `${name.slice(0, 8)}…${name.slice(-7)}` : name);

/** A line of generated code, after the op that it is for. */
function codeLine(tokens) {
  return (line) => {
    const names = [
      ...(line.forward ?? []).map((id) => ops.get(id).name),
      ...(line.backward ?? []).map((id) => `∇${ops.get(id).name}`),
    ];
    const text = names.length > 1 ? plural(names.length, "op") : (names[0] ?? "");
    const gutter = html("span", { class: "gutter", title: names.join(", ") }, shortened(text));
    return [gutter, coloured(line.text, tokens)];
  };
}

const sourceLine = (line) => [span("number", `${line.number}`), coloured(line.text, PYTHON_TOKENS)];

function opLine(line) {
  const op = ops.get(line.forward[0]);
  const types = (values) => {
    const known = values.map((x) => format.type(x.type)).filter(Boolean);
    return [...known.slice(0, 4), ...(known.length > 4 ? ["…"] : [])].join(", ");
  };
  return [
    span(`engine ${engineClass(op.engine)}`),
    span("name", op.name),
    span("type", types(op.outputs)),
    types(op.inputs) && span("faint", ` ← ${types(op.inputs)}`),
    op.path.length > 0 && span("faint", `  in ${op.path.join("/")}`),
  ];
}
