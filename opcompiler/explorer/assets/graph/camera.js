// Pans and zooms a picture in its frame. A point `p` of the picture is at `p * zoom + (x, y)`.

const LARGEST_ZOOM = 2.5;
const MARGIN = 20; // Pixels that stay free around a part that is brought into view.

class Camera {
  constructor(frame, moved) {
    Object.assign(this, { frame, moved, x: 0, y: 0, zoom: 1, isFitted: false });
    this.picture = { width: 1, height: 1 };
    this.size = { width: 0, height: 0 };
    let dragged = 0; // Pixels. The end of a drag is not a click.
    let last = null;
    assign(frame, {
      onpointerdown: (event) => {
        [dragged, last] = [0, event.button === 0 ? event : null];
      },
      onpointermove: (event) => {
        if (!last || !event.buttons) return;
        const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
        [dragged, last] = [dragged + Math.hypot(dx, dy), event];
        if (dragged <= 4) return;
        frame.setPointerCapture(event.pointerId); // The click then goes to the frame.
        this.pan(dx, dy);
      },
      onpointerup: () => (last = null),
      onwheel: (event) => this.wheel(event),
    });
  }

  /** Notes the frame's size. What was in the middle stays there. */
  measure() {
    const { clientWidth: width, clientHeight: height } = this.frame;
    if (!width || !height || (width === this.size.width && height === this.size.height)) return;
    const dx = (width - this.size.width) / 2;
    this.size = { width, height };
    if (this.isFitted) this.fit();
    else this.set(this.x + dx, this.y);
  }

  set(x, y, zoom = this.zoom) {
    Object.assign(this, { x, y, zoom, isFitted: false });
    this.moved();
  }

  /** The part of the picture that is in view. */
  get view() {
    const [width, height] = [this.size.width / this.zoom, this.size.height / this.zoom];
    const [left, top] = [-this.x / this.zoom, -this.y / this.zoom];
    return { left, top, width, height, x: left + width / 2, y: top + height / 2 };
  }

  sees({ x, y }) {
    const { view } = this;
    return Math.abs(x - view.x) < view.width / 2 && Math.abs(y - view.y) < view.height / 2;
  }

  /** The zoom at which a whole picture shows. */
  zoomFor({ width, height }) {
    return Math.min(1, this.size.width / width, this.size.height / height);
  }

  /** Moves, but no further past an edge of the picture. Says whether it did. */
  pan(dx, dy) {
    const moved = (at, by, side) => {
      const spare = this.size[side] - this.picture[side] * this.zoom;
      return clamp(at + by, Math.min(at, spare, 0), Math.max(at, spare, 0));
    };
    const [x, y] = [moved(this.x, dx, "width"), moved(this.y, dy, "height")];
    if (x === this.x && y === this.y) return false;
    this.set(x, y);
    return true;
  }

  /** Zooms about a point of the picture, or the nearest one to it. */
  zoomBy(factor, point) {
    const smallest = Math.min(this.zoom, 0.5, this.zoomFor(this.picture));
    const zoom = clamp(this.zoom * factor, smallest, LARGEST_ZOOM);
    const [x, y] = [clamp(point.x, 0, this.picture.width), clamp(point.y, 0, this.picture.height)];
    this.set(this.x + x * (this.zoom - zoom), this.y + y * (this.zoom - zoom), zoom);
  }

  centre({ x, y }, zoom = this.zoom) {
    const offset = (at, side) => {
      const spare = this.size[side] - this.picture[side] * zoom;
      return spare > 0 ? spare / 2 : clamp(this.size[side] / 2 - at * zoom, spare, 0);
    };
    this.set(offset(x, "width"), offset(y, "height"), zoom);
  }

  fit() {
    this.centre({ x: 0, y: 0 }, this.zoomFor(this.picture));
    this.isFitted = true;
  }

  /** Brings a node into view, unless all of it shows. */
  show(node) {
    const corner = (sign) => ({
      x: node.x + (sign * node.width) / 2,
      y: node.y + sign * (node.height / 2 + Math.min(MARGIN, node.top - 1)),
    });
    if (!this.sees(corner(-1)) || !this.sees(corner(1))) this.centre(node);
  }

  wheel(event) {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : ROW_HEIGHT;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.frame.getBoundingClientRect();
      const x = (event.clientX - left - this.x) / this.zoom;
      const y = (event.clientY - top - this.y) / this.zoom;
      this.zoomBy(Math.exp(-clamp(dy, -25, 25) / 120), { x, y });
      event.preventDefault();
    } else if (event.shiftKey ? this.pan(-dx - dy, 0) : this.pan(-dx, -dy)) {
      event.preventDefault(); // Otherwise the notebook around the page scrolls.
    }
  }
}
