// Lays out what shows of an outline, with dagre, and draws it.

const NODE_HEIGHT = 36;

/** The two lines of text in an item's node. */
function captionOf(item) {
  if (item.isFeed) return [item.name, format.type(item.type)];
  const last = ops.get(item.ids.at(-1));
  if (!item.op) {
    const notes = [plural(item.ids.length, "op"), item.isBlock && resultOf(last)];
    return [item.name, notes.filter(Boolean).join(" · ")];
  }
  const more = last.outputs.length > 1 ? ` +${last.outputs.length - 1}` : "";
  const notes = [last.engine === 0 ? "host" : last.cut && "cut", last.triton && "Triton"];
  return [last.name, [resultOf(last) + more, ...notes].filter(Boolean).join(" · ")];
}

function tooltipOf({ op, name, ids, isBlock }) {
  if (!isBlock) return op ? fullName(op) : name;
  return `${name}\nFrom ${ops.get(ids[0]).name} to ${ops.get(ids.at(-1)).name}`;
}

/** Has `nodes`, which are feeds, ops and folded scopes, `boxes` for open scopes, and `edges`. */
class Picture {
  constructor(outline) {
    this.graph = new dagre.graphlib.Graph({ compound: true });
    this.nodes = [];
    this.boxes = [];
    this.nodeOf = new Map(); // By op.
    for (const member of outline.root.members) this.add(member, null, outline);
    this.connect();
    const isNested = this.boxes.some((box) => box.item.depth > 1);
    const ranksep = isNested ? 32 : 20; // A box has half of this for its name.
    this.graph.setGraph({ nodesep: 16, edgesep: 8, ranksep, marginx: 16, marginy: 16 });
    if (this.nodes.length) dagre.layout(this.graph);
    this.width = this.graph.graph().width ?? 1;
    this.height = this.graph.graph().height ?? 1;
    for (const x of [...this.nodes, ...this.boxes]) {
      Object.assign(x, { left: x.x - x.width / 2, top: x.y - x.height / 2 });
    }
    for (const box of this.boxes) {
      box.top -= isNested ? 1 : 7;
      box.height += isNested ? 1 : 3;
    }
  }

  /** Adds an item to the box of the scope that it is `within`. An op's constants get no box. */
  add(item, within, outline) {
    if (!outline.isOpen(item)) {
      const node = this.addNode(item);
      for (const id of item.ids) this.nodeOf.set(id, node);
    } else if (item.op) {
      return item.members.forEach((member) => this.add(member, within, outline));
    } else {
      this.boxes.push({ item });
      this.graph.setNode(item.key, this.boxes.at(-1));
      for (const member of item.members) this.add(member, item, outline);
    }
    if (within) this.graph.setParent(item.key, within.key);
  }

  addNode(item) {
    const [title, subtitle] = captionOf(item).map((text) => clipped(text, 36));
    const forShare = isCompiled && !item.isFeed ? 34 : 0;
    const width = 26 + Math.max(title.length * 7.3, subtitle.length * 6.1 + forShare);
    this.nodes.push({ item, title, subtitle, width, height: NODE_HEIGHT });
    this.graph.setNode(item.key, this.nodes.at(-1));
    return this.nodes.at(-1);
  }

  connect() {
    const feeds = new Map();
    const feed = ({ name, type }, reader) => {
      if (!feeds.has(name)) {
        const item = { key: `feed ${feeds.size}`, name, type, isFeed: true, ids: [] };
        feeds.set(name, this.addNode(item));
      }
      feeds.get(name).item.ids.push(reader.id);
      return feeds.get(name);
    };
    for (const op of facts.ops) {
      for (const input of op.inputs) {
        // A gradient names every value that it is taken for, which would bury the picture.
        if (input.slot === "Inputs" && typeOf(op) === "gradients") continue;
        const isFed = input.from === null && !input.stored;
        const from = isFed ? feed(input, op) : this.nodeOf.get(input.from);
        const to = this.nodeOf.get(op.id);
        if (from && from !== to)
          this.graph.setEdge(from.item.key, to.item.key, { ends: [from, to] });
      }
    }
    this.edges = this.graph.edges().map((edge) => this.graph.edge(edge));
  }

  /** The highest of the nodes that hold some ops. */
  topmost(ids) {
    return least(
      ids.map((id) => this.nodeOf.get(id)),
      (node) => node.top,
    );
  }

  /** Gives every part an `element`. `behaviour` has more attributes for that of a node or a box. */
  draw(behaviour) {
    const place = (part, kind, children) => {
      const transform = `translate(${part.left},${part.top})`;
      const title = svg("title", {}, tooltipOf(part.item));
      part.element = svg("g", { class: kind, transform, ...behaviour(part) }, children, title);
    };
    for (const box of this.boxes) place(box, "box", boxShapes(box));
    for (const node of this.nodes) {
      const kind = node.item.op ? "op" : node.item.isFeed ? "feed" : "scope";
      place(node, `node ${kind}`, nodeShapes(node));
    }
    for (const edge of this.edges)
      edge.element = svg("path", { class: "edge", d: curve(edge.points) });
    return [...this.boxes, ...this.edges, ...this.nodes].map((part) => part.element);
  }
}

function boxShapes({ width, height, item }) {
  return [
    svg("rect", { width, height, rx: 8 }),
    svg("text", { x: 7, y: 12.5 }, clipped(`▾ ${item.name}`, Math.floor(width / 6.4) - 1)),
  ];
}

function nodeShapes({ width, height, item, title, subtitle }) {
  const engines = item.isFeed ? [] : [...new Set(item.ids.map((id) => ops.get(id).engine))];
  const part = (height - 12) / engines.length;
  const stripe = (engine, index) => {
    const place = { x: 5, y: 6 + index * part, width: 3, height: part };
    return svg("rect", { class: `stripe ${engineClass(engine)}`, ...place });
  };
  return [
    isScope(item) && svg("rect", { class: "under", x: 4, y: 4, width, height, rx: 5 }),
    svg("rect", { class: "outline", width, height, rx: item.isFeed ? height / 2 : 5 }),
    engines.map(stripe),
    svg("text", { x: 14, y: 15.5 }, title),
    svg("text", { x: 14, y: 28.5, class: "subtitle" }, subtitle),
    svg("text", { x: width - 7, y: 28.5, class: "share" }),
  ];
}

/** A path that rounds the corners between points. */
function curve(points) {
  const at = (point) => `${point.x.toFixed(1)},${point.y.toFixed(1)}`;
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2];
    return `Q${at(point)} ${at({ x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 })}`;
  });
  return `M${at(points[0])}${bends.join("")}L${at(points.at(-1))}`;
}
