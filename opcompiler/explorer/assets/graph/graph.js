// The pane of the graph. Whatever folds or unfolds, the view keeps its place.

const USUAL_ZOOM = 0.9;
const READABLE_ZOOM = 0.75;
const SMALLEST_START = 0.55; // A graph that fits at this starts out whole.
const SMALLEST_FIT = 0.4; // Fit folds scopes rather than go below this.

class Graph {
  constructor(pane) {
    this.pane = pane;
    this.outline = new Outline();
    this.layer = svg("g");
    const size = { markerUnits: "userSpaceOnUse", markerWidth: 6, markerHeight: 6 };
    const tip = { id: "tip", viewBox: "0 0 6 6", refX: 6, refY: 3, orient: "auto", ...size };
    const marker = svg("marker", tip, svg("path", { d: "M0,0L6,3L0,6z" }));
    this.frame = html("div", { class: "picture", tabindex: 0 }, svg("svg", {}, marker, this.layer));
    this.camera = new Camera(this.frame, () => this.follow());
    this.minimap = new Minimap(this.camera);
    const controls = [
      this.outline.scopes.length > 0 && [
        button("Fold", "Fold every scope", () => this.change(() => this.outline.foldAll())),
        button("Unfold", "Unfold one more level", () => this.unfoldLevel()),
      ],
      button("−", "Zoom out (-)", () => this.zoom(-1)),
      button("+", "Zoom in (+)", () => this.zoom(1)),
      button("Fit", "Show the whole graph (0)", () => this.fit()),
    ];
    const stage = html("div", { class: "stage" }, this.frame, this.minimap.element);
    pane.furnish({ controls }, stage, this.legend());
    finder.watchers.push(() => this.paint());
    this.layOut();
    // The first view waits until the pane has a size, which in a notebook may be long after.
    const resized = () => (this.camera.size.width ? this.camera.measure() : this.reveal());
    new ResizeObserver(resized).observe(this.frame);
  }

  get isHidden() {
    return !this.frame.clientWidth || !this.frame.clientHeight;
  }

  /** Lists the engines, and lets the reader choose the cost that colours the nodes. */
  legend() {
    const engines = [...new Set(facts.ops.map((op) => op.engine))].filter((x) => x !== null);
    const entry = (x) => span("", span(`engine ${engineClass(x)}`), engineName(x));
    const names = { seconds: "Time", flops: "FLOPs", bytes: "Bytes" };
    const costs = Object.keys(names).filter((key) => costOf([...ops.keys()], key) > 0);
    const choices = tabs(
      costs,
      (key) => names[key],
      (key) => {
        choices.press((this.cost = key === this.cost ? undefined : key));
        this.paint();
      },
    );
    choices.press((this.cost = costs[0]));
    const colours = costs.length > 0 && [span("heat-scale"), choices.element];
    return html("div", { class: "status legend" }, colours, span("about", engines.map(entry)));
  }

  layOut() {
    const nodes = this.outline.nodes();
    if (this.shown?.length === nodes.length && nodes.every((x, i) => x === this.shown[i])) return;
    this.shown = nodes;
    const focused = this.scopeParts().find((part) => part.element === document.activeElement);
    this.camera.picture = this.picture = new Picture(this.outline);
    fill(
      this.layer,
      this.picture.draw((part) => this.behaviour(part)),
    );
    this.minimap.draw(this.picture);
    this.paint();
    if (!focused) return;
    const again = this.scopeParts().find((part) => part.item === focused.item);
    (again?.element ?? this.frame).focus({ preventScroll: true });
  }

  scopeParts() {
    const { boxes = [], nodes = [] } = this.picture ?? {};
    return [...boxes, ...nodes.filter((node) => isScope(node.item))];
  }

  /** A scope is a button that folds or unfolds it. With Shift, it selects its ops. */
  behaviour({ item }) {
    const select = () =>
      selection.set({ ids: item.op ? [item.op.id] : item.ids }, { origin: this });
    if (!isScope(item)) return { onclick: select };
    const press = (event) =>
      event.shiftKey ? select() : this.change(() => this.outline.toggle(item), item.ids);
    return {
      role: "button",
      tabindex: 0,
      "aria-expanded": this.outline.isOpen(item),
      onclick: press,
      onkeydown: (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        press(event);
      },
      onkeyup: (event) => {
        if (event.key === "Tab") this.camera.show(this.picture.topmost(item.ids));
      },
    };
  }

  /** The ops that the reader is looking at: the selected ones in view, or those in the middle. */
  attended() {
    const { camera, picture } = this;
    const selected = [...selection.ops].filter((id) => camera.sees(picture.nodeOf.get(id)));
    if (selected.length) return selected;
    const { x, y } = camera.view;
    const nodes = picture.nodes.filter((node) => !node.item.isFeed);
    return least(nodes, (node) => Math.hypot(node.x - x, node.y - y))?.item.ids ?? [];
  }

  /** Changes what is folded, and leaves some ops where they are on the screen. */
  change(refold, ids = this.attended()) {
    const { camera } = this;
    const before = this.picture.topmost(ids);
    refold();
    this.layOut();
    if (!before) return;
    const after = this.picture.topmost(ids);
    const shift = (axis) => camera[axis] + (before[axis] - after[axis]) * camera.zoom;
    camera.set(shift("x"), shift("y"));
    if (!camera.sees(after)) camera.centre(after);
  }

  /** Constants come out last. If there is no room for a whole level, the nearest scopes open. */
  unfoldLevel() {
    const distance = (node) => Math.abs(node.y - this.camera.view.y);
    const all = this.picture.nodes.filter((node) => node.item.members);
    const scopes = all.filter((node) => isScope(node.item));
    const nodes = scopes.length ? scopes : all;
    const folded = nodes.sort((a, b) => distance(a) - distance(b)).map((node) => node.item);
    this.change(() => {
      this.outline.settle();
      this.outline.unfold(folded);
    });
  }

  /** Zooming in undoes the folding that Fit did. */
  zoom(step) {
    if (this.isHidden) return;
    const ids = this.attended();
    if (step > 0) this.change(() => (this.outline.depth = Infinity), ids);
    const node = this.picture.topmost(ids);
    this.camera.zoomBy(1.25 ** step, node ?? this.camera.view);
    if (node) this.camera.show(node);
  }

  /** Shows the whole graph, with as many of the open levels as can still be made out. */
  fit() {
    if (this.isHidden) return;
    const { outline, camera } = this;
    const fitsAt = (depth) => {
      outline.depth = depth;
      return camera.zoomFor(new Picture(outline)) >= SMALLEST_FIT;
    };
    if (camera.zoomFor(this.picture) < SMALLEST_FIT) {
      const deepest = largest(this.picture.boxes.map((box) => box.item.depth));
      let depth = 0;
      while (depth + 1 < deepest && fitsAt(depth + 1)) depth++;
      outline.depth = depth;
      this.layOut();
    }
    camera.fit();
  }

  update(reveal) {
    this.paint();
    if (reveal) this.pane.whenShown(() => this.reveal());
  }

  reveal() {
    if (this.isHidden) return;
    const { camera } = this;
    const isFirst = !camera.size.width;
    camera.measure();
    if (isFirst) this.start();
    if (!selection.ops.size) return;
    const [first] = selection.ops;
    this.change(() => this.outline.visit(selection.ops), [first]);
    const node = this.picture.nodeOf.get(first);
    if (camera.zoom < READABLE_ZOOM) camera.centre(node, USUAL_ZOOM);
    else camera.show(node);
  }

  /** The first view is of the whole graph if that can be read, and otherwise of its top. */
  start() {
    const { camera, picture } = this;
    this.minimap.draw(picture);
    this.paint();
    if (camera.zoomFor(picture) >= SMALLEST_START) return camera.fit();
    const top = least(picture.nodes, (node) => node.top);
    camera.centre(top, clamp(camera.size.width / picture.width, READABLE_ZOOM, USUAL_ZOOM));
  }

  follow() {
    const { x, y, zoom } = this.camera;
    this.layer.setAttribute("transform", `translate(${x},${y}) scale(${zoom})`);
    this.minimap.update();
  }

  /** Colours the nodes by their cost, the selection and the search. */
  paint() {
    const { nodes, edges } = this.picture;
    const idsOf = (node) => (node.item.isFeed ? [] : node.item.ids);
    const costs = nodes.map((node) => costOf(idsOf(node), this.cost));
    const [total, mostOfNodes] = [sum(costs), largest(costs)];
    const mostOfOps = largest([...ops.keys()].map((id) => costOf([id], this.cost)));
    nodes.forEach((node, index) => {
      const kinds = selection.kinds({ forward: idsOf(node), isOp: true });
      const most = node.item.op ? mostOfOps : mostOfNodes;
      for (const element of [node.element, node.miniature]) {
        element.style.setProperty("--heat", costs[index] / (most || 1));
        for (const kind of ["forward", "fused", "found"]) {
          element.classList.toggle(kind, kinds.includes(kind));
        }
      }
      const share = costs[index] / total;
      node.element.querySelector(".share").textContent = share >= 0.001 ? format.share(share) : "";
    });
    const isLit = (node) => node.element.classList.contains("forward");
    for (const edge of edges) edge.element.classList.toggle("lit", edge.ends.some(isLit));
  }
}
