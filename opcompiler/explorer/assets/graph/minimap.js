// The whole picture in a strip beside it, with the part that is in view. Dragging moves that.

class Minimap {
  constructor(camera) {
    this.camera = camera;
    this.window = svg("rect", { class: "window" });
    const follow = (event) => {
      if (!this.element.hasPointerCapture(event.pointerId)) return;
      const at = new DOMPoint(event.clientX, event.clientY);
      const { x, y } = at.matrixTransform(this.element.getScreenCTM().inverse());
      // Much of a picture is empty, so it goes to the side of the nearest node.
      const near = least(this.picture.nodes, (node) => Math.hypot((node.x - x) / 8, node.y - y));
      camera.centre({ x: near?.x ?? x, y });
    };
    this.element = svg("svg", {
      class: "minimap",
      preserveAspectRatio: "none",
      "aria-label": "Minimap",
      onpointerdown: (event) => {
        this.element.setPointerCapture(event.pointerId);
        follow(event);
      },
      onpointermove: follow,
    });
  }

  /** Gives every node a `miniature`, which the graph colours as it does the node. */
  draw(picture) {
    this.picture = picture;
    for (const node of picture.nodes) {
      const { left: x, top: y, width, height } = node;
      node.miniature = svg("rect", { class: "miniature", x, y, width, height });
    }
    const height = Math.max(picture.height, 3 * this.camera.size.height);
    assign(this.element, { viewBox: `0 0 ${picture.width} ${height}` });
    fill(
      this.element,
      picture.nodes.map((node) => node.miniature),
      this.window,
    );
  }

  update() {
    const { left, top, width, height } = this.camera.view;
    const [x, y] = [Math.max(left, 0), Math.max(top, 0)];
    const right = clamp(left + width, x, this.picture.width);
    const bottom = clamp(top + height, y, this.picture.height);
    assign(this.window, { x, y, width: right - x, height: bottom - y });
  }
}
