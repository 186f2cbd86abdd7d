// The picture of the graph, laid out by dagre. A name scope is a box that folds into one node.

const UNFOLDED_NODES = 48; // Scopes start open, outermost first, while no more nodes show than this.
const LARGEST_SCOPE = 400; // More members than this are split into parts, to keep layout quick.

/** The scopes as a tree. Each has `members`, which are scopes and ops, and the `ids` of its ops. */
function scopeTree() {
  let count = 0;
  const newScope = (name, members = []) => ({
    key: `s${count++}`,
    name,
    members,
    named: new Map(),
  });
  const root = newScope("");
  for (const op of facts.ops) {
    let scope = root;
    for (const name of op.path) {
      if (!scope.named.has(name)) {
        scope.named.set(name, newScope(name));
        scope.members.push(scope.named.get(name));
      }
      scope = scope.named.get(name);
    }
    scope.members.push({ key: `o${op.id}`, op, ids: [op.id] });
  }

  function finished(scope) {
    if (scope.op) return scope;
    let members = scope.members.map(finished);
    if (members.length === 1 && scope !== root) {
      const [only] = members; // A box around one thing says nothing.
      return only.op ? only : { ...only, name: `${scope.name}/${only.name}` };
    }
    if (members.length > LARGEST_SCOPE) {
      const size = Math.max(100, Math.ceil(members.length / LARGEST_SCOPE));
      members = Array.from({ length: Math.ceil(members.length / size) }, (_, index) => {
        const part = members.slice(index * size, (index + 1) * size);
        return { ...newScope(`part ${index + 1}`, part), ids: part.flatMap((x) => x.ids) };
      });
    }
    return { ...scope, members, ids: members.flatMap((member) => member.ids) };
  }
  return finished(root);
}

const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

class Graph {
  constructor(section) {
    this.root = scopeTree();
    this.scopes = [this.root];
    for (const scope of this.scopes) this.scopes.push(...scope.members.filter((x) => !x.op));
    let shown = this.root.members.length;
    this.open = new Set([this.root]);
    for (const scope of this.scopes.slice(1)) {
      if ((shown += scope.members.length - 1) <= UNFOLDED_NODES) this.open.add(scope);
    }

    this.zoom = null;
    this.picture = svg("svg");
    this.scroller = html("div", { class: "scroller picture", tabindex: 0 }, this.picture);
    const button = (text, title, onclick) => html("button", { title, onclick }, text);
    const controls = [
      span("count"),
      this.scopes.length > 1 && [
        button("Fold", "Fold every scope", () => this.layOut(new Set([this.root]))),
        button("Unfold", "Unfold one more level", () => this.unfoldLevel()),
      ],
      button("−", "Zoom out (-)", () => this.scale(this.zoom / 1.25)),
      button("+", "Zoom in (+)", () => this.scale(this.zoom * 1.25)),
      button("Fit", "Fit to the pane (0)", () => this.fit()),
    ];
    pane(section, controls, this.scroller, this.legend());
    let dragged = 0; // Pixels. The end of a drag is not a click.
    this.scroller.onpointerdown = () => (dragged = 0);
    this.scroller.onpointermove = (event) => {
      if (event.buttons !== 1 || event.pointerType !== "mouse") return;
      dragged += Math.hypot(event.movementX, event.movementY);
      this.scroller.scrollBy(-event.movementX, -event.movementY);
    };
    this.scroller.addEventListener(
      "click",
      (event) => dragged > 4 && event.stopPropagation(),
      true,
    );
    this.scroller.onwheel = (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.scale(this.zoom * (event.deltaY < 0 ? 1.1 : 1 / 1.1));
    };
    this.layOut(this.open);
  }

  legend() {
    const engines = [...new Set(facts.ops.map((op) => op.engine))].filter((x) => x !== null);
    const entry = (x) => span("", span(`engine ${engineClass(x)}`), engineName(x));
    return html("div", { class: "legend" }, engines.map(entry));
  }

  /** The graph of what shows: feeds, ops, folded scopes, and open scopes around those. */
  build() {
    const graph = new dagre.graphlib.Graph({ compound: true });
    const ranksep = this.open.size > 1 ? 34 : 20; // A box has half of this for its name.
    graph.setGraph({ nodesep: 16, edgesep: 8, ranksep, marginx: 16, marginy: 16 });
    const nodeOf = new Map();
    const addNode = (item, title, subtitle) => {
      const lines = [clipped(title, 30), clipped(subtitle, 34)];
      const width = 26 + Math.max(lines[0].length * 7.3, lines[1].length * 6.1);
      graph.setNode(item.key, { item, lines, width, height: 34 });
    };
    const add = (item, parent) => {
      if (this.open.has(item)) {
        graph.setNode(item.key, { item });
        for (const member of item.members) add(member, item);
      } else {
        if (item.op) addNode(item, item.op.name, Graph.subtitle(item.op));
        else addNode(item, `▸ ${item.name}`, plural(item.ids.length, "op"));
        for (const id of item.ids) nodeOf.set(id, item.key);
      }
      if (parent !== this.root) graph.setParent(item.key, parent.key);
    };
    for (const member of this.root.members) add(member, this.root);

    const feeds = new Map();
    for (const op of facts.ops) {
      for (const input of op.inputs) {
        const isFed = input.from === null && !input.stored;
        if (isFed && !feeds.has(input.name)) {
          feeds.set(input.name, { key: `f${feeds.size}`, name: input.name, isFeed: true, ids: [] });
          addNode(feeds.get(input.name), input.name, format.type(input.type));
        }
        if (isFed) feeds.get(input.name).ids.push(op.id);
        const from = isFed ? feeds.get(input.name).key : nodeOf.get(input.from);
        // A gradient names every value that it is taken for, which would bury the picture.
        const isClutter = input.slot === "Inputs" && op.name.startsWith("gradients#");
        if (from && from !== nodeOf.get(op.id) && !isClutter)
          graph.setEdge(from, nodeOf.get(op.id), {});
      }
    }
    return graph;
  }

  static subtitle(op) {
    const type = format.type(op.outputs[0]?.type ?? "");
    const notes = [op.engine === 0 ? "host" : op.cut && "cut", op.triton && "Triton"];
    const outputs = op.outputs.length > 1 ? `${type} +${op.outputs.length - 1}` : type;
    return [outputs, ...notes].filter(Boolean).join(" · ");
  }

  layOut(open, focus) {
    this.open = open;
    const graph = this.build();
    if (graph.nodeCount()) dagre.layout(graph);
    this.size = { width: graph.graph().width ?? 1, height: graph.graph().height ?? 1 };
    const all = graph.nodes().map((key) => graph.node(key));
    this.nodes = all.filter((node) => node.lines);
    const boxes = all.filter((node) => !node.lines);
    this.edges = graph.edges().map((edge) => ({
      ends: [graph.node(edge.v), graph.node(edge.w)],
      element: svg("path", { class: "edge", d: curve(graph.edge(edge).points) }),
    }));
    const tip = { id: "tip", viewBox: "0 0 6 6", refX: 6, refY: 3, orient: "auto" };
    const size = { markerUnits: "userSpaceOnUse", markerWidth: 6, markerHeight: 6 };
    this.picture.setAttribute("viewBox", `0 0 ${this.size.width} ${this.size.height}`);
    this.picture.replaceChildren(
      svg("marker", { ...tip, ...size }, svg("path", { d: "M0,0L6,3L0,6z" })),
      svg(
        "g",
        {},
        boxes.map((box) => this.drawBox(box)),
      ),
      svg(
        "g",
        {},
        this.edges.map((edge) => edge.element),
      ),
      svg(
        "g",
        {},
        this.nodes.map((node) => this.drawNode(node)),
      ),
    );
    if (this.zoom === null) {
      this.scale(Math.max(0.85, Math.min(1, (this.scroller.clientWidth - 16) / this.size.width)));
      const top = this.nodes.reduce((a, b) => (b.y < a.y ? b : a), { x: 0, y: Infinity });
      this.scroller.scrollTo(top.x * this.zoom - this.scroller.clientWidth / 2, 0);
    } else {
      this.scale(this.zoom);
    }
    const toggled = all.find((node) => node.item === focus);
    toggled?.element.focus({ preventScroll: true });
    this.reveal(toggled);
    this.update(!focus);
  }

  unfoldLevel() {
    const folded = this.nodes.map((node) => node.item).filter((item) => item.members);
    this.layOut(new Set([...this.open, ...folded]));
  }

  toggle(scope) {
    if (!this.open.delete(scope)) this.open.add(scope);
    this.layOut(this.open, scope);
  }

  /** The attributes of a node or a box. A scope is a button that folds or unfolds it. */
  placed(node, className) {
    const { item, x, y, width, height } = node;
    const common = { class: className, transform: `translate(${x - width / 2},${y - height / 2})` };
    if (!item.members) return { ...common, onclick: () => selection.set(item.ids, this) };
    return {
      ...common,
      role: "button",
      tabindex: 0,
      "aria-expanded": this.open.has(item),
      onclick: (event) => (event.shiftKey ? selection.set(item.ids, this) : this.toggle(item)),
      onkeydown: (event) => event.key === "Enter" && event.target.onclick(event),
    };
  }

  drawBox(box) {
    const { width, height, item } = box;
    return (box.element = svg(
      "g",
      this.placed(box, "box"),
      svg("rect", { width, height, rx: 8 }),
      svg("text", { x: 7, y: 12 }, clipped(`▾ ${item.name}`, Math.floor(width / 6.4) - 1)),
      svg("title", {}, item.name),
    ));
  }

  drawNode(node) {
    const { width, height, item, lines } = node;
    const engines = item.isFeed ? [] : [...new Set(item.ids.map((id) => ops.get(id).engine))];
    const part = (height - 12) / engines.length;
    const stripe = (engine, index) =>
      svg("rect", {
        class: `stripe ${engineClass(engine)}`,
        x: 5,
        y: 6 + index * part,
        width: 3,
        height: part,
      });
    return (node.element = svg(
      "g",
      this.placed(node, `node ${item.op ? "op" : item.isFeed ? "feed" : "scope"}`),
      svg("rect", { class: "outline", width, height, rx: item.isFeed ? 17 : 5 }),
      engines.map(stripe),
      svg("text", { x: 14, y: 14.5 }, lines[0]),
      svg("text", { x: 14, y: 27.5, class: "subtitle" }, lines[1]),
      svg("title", {}, item.op ? fullName(item.op) : item.name),
    ));
  }

  update(reveal) {
    for (const node of this.nodes) {
      const ids = node.item.isFeed ? [] : node.item.ids;
      node.light = selection.light({ forward: ids, isOp: true });
      node.element.classList.toggle("forward", node.light === "forward");
      node.element.classList.toggle("fused", node.light === "fused");
      node.element.classList.toggle(
        "found",
        ids.some((id) => selection.matches.has(id)),
      );
    }
    for (const { ends, element } of this.edges) {
      element.classList.toggle(
        "lit",
        ends.some((node) => node.light === "forward"),
      );
    }
    if (reveal) this.reveal(this.nodes.find((node) => node.light === "forward"));
  }

  reveal(node) {
    if (!node) return;
    const view = this.scroller.getBoundingClientRect();
    const box = node.element.getBoundingClientRect();
    const across = box.left < view.left || box.right > view.right;
    const down = box.top < view.top || box.top + 60 > view.bottom;
    this.scroller.scrollBy(
      across ? box.left - view.left - Math.max(8, (view.width - box.width) / 2) : 0,
      down ? box.top - view.top - view.height / 3 : 0,
    );
  }

  /** Zooms about the middle of the view. */
  scale(zoom) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.scroller;
    const before = this.zoom ?? zoom;
    this.zoom = Math.max(0.02, Math.min(zoom, 3));
    this.picture.setAttribute("width", this.size.width * this.zoom);
    this.picture.setAttribute("height", this.size.height * this.zoom);
    const moved = (offset, size) => ((offset + size / 2) * this.zoom) / before - size / 2;
    this.scroller.scrollTo(moved(scrollLeft, clientWidth), moved(scrollTop, clientHeight));
  }

  fit() {
    const { clientWidth, clientHeight } = this.scroller;
    this.scale(Math.min(1, clientWidth / this.size.width, clientHeight / this.size.height));
  }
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
