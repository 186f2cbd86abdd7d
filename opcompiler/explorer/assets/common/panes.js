// Panes in rows and columns. Each can be hidden, resized, or given the whole window.

const SMALLEST_PANE = 90; // Pixels.

/** A pane, or a row or column of them. Siblings share their room in proportion to `weight`. */
class Area {
  constructor(id, weight, element) {
    Object.assign(this, { id, element });
    this.weight = Number(settings.get(`weight.${id}`)) || weight;
  }
}

class Pane extends Area {
  /** A pane with `wanted` true or false has a button in the header that shows or hides it. */
  constructor(id, name, { weight = 500, wanted } = {}) {
    super(id, weight, html("section", { id, "aria-label": name }));
    this.name = name;
    this.isWanted = true;
    this.count = span("count");
    this.enlarger = button("⤢", "Fill the window, or go back", () => layout.enlarge(this));
    if (wanted === undefined) return;
    this.isWanted = (settings.get(`shown.${id}`) ?? `${wanted}`) === "true";
    this.toggle = button(name, `Show or hide ${name}`, () => {
      this.want(this.element.hidden);
      settings.set(`shown.${id}`, this.isWanted);
    });
  }

  /** Gives it a title bar, with `tabs` on the left and `controls` on the right, and its content. */
  furnish({ tabs, controls }, ...content) {
    const title = html("h2", { title: this.name }, this.name);
    const bar = html("div", { class: "bar" }, title, tabs, this.count, controls, this.enlarger);
    fill(this.element, bar, content);
  }

  want(isWanted) {
    this.isWanted = isWanted;
    layout.enlarge(null);
  }

  bringUp() {
    if (this.element.hidden) this.want(true);
  }

  /** A hidden pane has no size to scroll by, so its latest action waits until it shows. */
  whenShown(action) {
    this.waiting = this.element.hidden ? action : null;
    if (!this.waiting) action();
  }

  get panes() {
    return [this];
  }

  arrange() {
    this.element.hidden = layout.enlarged ? layout.enlarged !== this : !this.isWanted;
    this.toggle?.setAttribute("aria-pressed", !this.element.hidden);
    this.enlarger.setAttribute("aria-pressed", layout.enlarged === this);
  }
}

class Split extends Area {
  /** `direction` is "row" or "column". Areas that the page lacks may be falsy. */
  constructor(id, direction, weight, areas) {
    super(id, weight, html("div", { class: `split ${direction}` }));
    this.isRow = direction === "row";
    this.areas = areas.filter(Boolean);
    this.dividers = this.areas.map((area) => this.divider(area));
    fill(
      this.element,
      this.areas.map((area, index) => [this.dividers[index], area.element]),
    );
  }

  get panes() {
    return this.areas.flatMap((area) => area.panes);
  }

  arrange() {
    for (const area of this.areas) area.arrange();
    this.shown = this.areas.filter((area) => !area.element.hidden);
    this.element.hidden = !this.shown.length;
    this.areas.forEach((area, index) => {
      area.element.style.flexGrow = area.weight;
      this.dividers[index].hidden = this.shown.indexOf(area) < 1;
    });
  }

  /** The handle before an area. */
  divider(area) {
    const edge = () => area.element.getBoundingClientRect()[this.isRow ? "left" : "top"];
    const at = (event) => (this.isRow ? event.clientX : event.clientY);
    const steps = this.isRow ? { ArrowLeft: -24, ArrowRight: 24 } : { ArrowUp: -24, ArrowDown: 24 };
    let grip = 0;
    const element = html("div", {
      class: "divider",
      role: "separator",
      tabindex: 0,
      "aria-label": "Resize",
      "aria-orientation": this.isRow ? "vertical" : "horizontal",
      onpointerdown: (event) => {
        event.preventDefault();
        element.setPointerCapture(event.pointerId);
        grip = at(event) - edge();
      },
      onpointermove: (event) => {
        if (element.hasPointerCapture(event.pointerId)) this.shift(area, at(event) - edge() - grip);
      },
      onkeydown: (event) => {
        if (!Object.hasOwn(steps, event.key)) return;
        event.preventDefault();
        this.shift(area, steps[event.key]);
      },
    });
    return element;
  }

  /** Moves the edge between an area and the one before it. */
  shift(area, pixels) {
    const pair = [this.shown[this.shown.indexOf(area) - 1], area];
    const sizes = pair.map((x) => (this.isRow ? x.element.offsetWidth : x.element.offsetHeight));
    const share = clamp(sizes[0] + pixels, SMALLEST_PANE, sum(sizes) - SMALLEST_PANE) / sum(sizes);
    const total = sum(pair.map((x) => x.weight));
    [pair[0].weight, pair[1].weight] = [total * share, total * (1 - share)];
    for (const x of pair) settings.set(`weight.${x.id}`, x.weight);
    this.arrange();
  }
}

const layout = {
  enlarged: null,

  start(root) {
    this.root = root;
    fill(document.querySelector("main"), root.element);
    root.arrange();
  },

  enlarge(pane) {
    this.enlarged = pane === this.enlarged ? null : pane;
    this.root.arrange();
    for (const x of this.root.panes) if (x.waiting) x.whenShown(x.waiting);
  },
};
