// Boxes on a photo: drawing, changing and undoing them, with zoom and pan. Boxes are in the photo's own pixels.
import { svgElement } from "./common.js";

// Which of left, top, right and bottom each handle moves.
const HANDLES = [[0, 1], [2, 1], [0, 3], [2, 3], [0], [1], [2], [3]];
const DRAG_PIXELS = 4;
const MAX_ZOOM = 16;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const area = ({ xyxy: [left, top, right, bottom] }) => (right - left) * (bottom - top);
const ordered = ([a, b, c, d]) => [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];

export class Editor {
  boxes = [];
  selected = null;
  label = "";
  panning = false;
  #size = [1, 1];
  #view = { x: 0, y: 0, scale: 1 };
  #past = [];
  #future = [];
  #pointers = new Map();
  #drag = null;

  constructor(stage, { colourOf, onChange, onNoClass }) {
    Object.assign(this, { stage, colourOf, onChange, onNoClass });
    [this.photo, this.overlay] = stage.children;
    stage.onpointerdown = (event) => this.#down(event);
    stage.onpointermove = (event) => this.#move(event);
    stage.onpointerup = stage.onpointercancel = (event) => this.#up(event);
    stage.oncontextmenu = (event) => event.preventDefault();
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode || event.ctrlKey ? 0.02 : 0.002)), this.#point(event));
    }, { passive: false });
    new ResizeObserver(() => (this.fitted ? this.fit() : this.pan(0, 0))).observe(stage);
  }

  get canUndo() { return this.#past.length > 0; }
  get canRedo() { return this.#future.length > 0; }
  get isDragging() { return this.#drag !== null; }

  open(url, size, boxes) {
    this.photo.src = url;
    [this.photo.width, this.photo.height] = this.#size = size;
    [this.boxes, this.selected, this.#past, this.#future] = [structuredClone(boxes), null, [], []];
    this.fit();
    this.onChange();
  }

  change(edit) {
    const before = structuredClone(this.boxes);
    edit();
    this.#commit(before);
  }

  undo() { this.#travel(this.#past, this.#future); }
  redo() { this.#travel(this.#future, this.#past); }

  remove() {
    this.change(() => (this.boxes = this.boxes.filter((box) => box !== this.selected)));
    this.select(null);
  }

  relabel(label) {
    this.label = label;
    this.change(() => this.selected && this.selected.label !== label && Object.assign(this.selected, { label, score: null }));
  }

  select(box) {
    this.selected = box;
    this.draw();
    this.onChange();
  }

  step(by) {
    if (!this.boxes.length) return;
    const band = ({ xyxy }) => Math.floor((8 * xyxy[1]) / this.#size[1]);
    const inOrder = this.boxes.toSorted((a, b) => band(a) - band(b) || a.xyxy[0] - b.xyxy[0]);
    const box = inOrder.at(this.selected ? (inOrder.indexOf(this.selected) + by) % inOrder.length : Math.min(by, 0));
    const [left, top, right, bottom] = this.#onScreen(box.xyxy);
    const { clientWidth: width, clientHeight: height } = this.stage;
    if (left < 0 || top < 0 || right > width || bottom > height) this.pan((width - left - right) / 2, (height - top - bottom) / 2);
    this.select(box);
  }

  addInMiddle() {
    if (!this.label) return this.onNoClass();
    const [x, y] = this.#inPhoto([this.stage.clientWidth / 2, this.stage.clientHeight / 2]);
    const reach = 40 / this.#view.scale;
    const box = { label: this.label, xyxy: this.#inside([x - reach, y - reach, x + reach, y + reach]) };
    this.change(() => this.boxes.push((this.selected = box)));
  }

  nudge(across, down, resizes) {
    if (!this.selected) return this.pan(-60 * across, -60 * down);
    const [x, y] = [across, down].map((sign) => (3 * sign) / this.#view.scale);
    const [left, top, right, bottom] = this.selected.xyxy;
    const resized = [left, top, Math.max(left + 1, right + x), Math.max(top + 1, bottom + y)];
    const xyxy = resizes ? this.#inside(resized) : this.#shifted(this.selected.xyxy, x, y);
    this.change(() => Object.assign(this.selected, { xyxy, score: null }));
  }

  fit() {
    this.#view.scale = this.#fitScale();
    this.pan(0, 0);
    this.fitted = true;
  }

  zoom(factor, [x, y] = [this.stage.clientWidth / 2, this.stage.clientHeight / 2]) {
    const view = this.#view;
    const scale = clamp(view.scale * factor, this.#fitScale(), Math.max(MAX_ZOOM, this.#fitScale()));
    const ratio = scale / view.scale;
    this.#view = { scale, x: x - (x - view.x) * ratio, y: y - (y - view.y) * ratio };
    this.fitted = false;
    this.pan(0, 0);
  }

  pan(across, down) {
    const view = this.#view;
    const kept = (offset, room, side) => {
      const spare = room - side * view.scale;
      return spare > 0 ? spare / 2 : clamp(offset, spare - 40, 40);
    };
    view.x = kept(view.x + across, this.stage.clientWidth, this.#size[0]);
    view.y = kept(view.y + down, this.stage.clientHeight, this.#size[1]);
    this.draw();
  }

  draw() {
    const { x, y, scale } = this.#view;
    this.photo.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    const drawn = document.createDocumentFragment();
    for (const box of this.boxes) {
      const [left, top, right, bottom] = this.#onScreen(box.xyxy);
      const place = { x: left, y: top, width: right - left, height: bottom - top };
      drawn.append(svgElement("rect", { ...place, stroke: this.colourOf(box.label), class: box === this.selected ? "box selected" : "box" }));
    }
    if (this.selected) {
      const { label, score, xyxy } = this.selected;
      for (const [, [across, down]] of this.#handles()) {
        drawn.append(svgElement("rect", { x: across - 4, y: down - 4, width: 8, height: 8, class: "handle" }));
      }
      const [left, top] = this.#onScreen(xyxy);
      const caption = drawn.appendChild(svgElement("text", { x: Math.max(2, left), y: Math.max(14, top - 9), fill: this.colourOf(label) }));
      caption.textContent = score ? `${label} ${score.toFixed(2)}` : label;
    }
    this.overlay.replaceChildren(drawn);
  }

  #down(event) {
    event.preventDefault();
    document.activeElement.blur();
    this.stage.setPointerCapture(event.pointerId);
    const start = this.#point(event);
    this.#pointers.set(event.pointerId, start);
    if (this.#pointers.size > 1) return this.#abandon(); // the first finger of a pinch draws nothing
    const pans = this.panning || event.button > 0;
    const sides = pans ? null : this.#grip(start, event.pointerType);
    this.#drag = { start, pans, sides, before: structuredClone(this.boxes), from: this.selected?.xyxy, moved: false };
  }

  #move(event) {
    const point = this.#point(event);
    const last = this.#pointers.get(event.pointerId);
    if (!last) return this.#showCursor(point);
    this.#pointers.set(event.pointerId, point);
    if (this.#pointers.size === 2) return this.#pinch(event.pointerId, last, point);
    const drag = this.#drag;
    if (!drag) return;
    if (drag.pans) return this.pan(point[0] - last[0], point[1] - last[1]);
    const [across, down] = [0, 1].map((axis) => point[axis] - drag.start[axis]);
    if (!drag.moved && Math.hypot(across, down) < DRAG_PIXELS * (event.pointerType === "touch" ? 2 : 1)) return;
    if (!drag.sides) {
      if (!this.label) return void (this.#abandon(), this.onNoClass());
      const corner = this.#inPhoto(drag.start);
      Object.assign(drag, { from: [...corner, ...corner], sides: [2, 3], draws: true });
      this.boxes.push((this.selected = { label: this.label }));
    }
    drag.moved = true;
    const shift = [across, down].map((pixels) => pixels / this.#view.scale);
    const stretched = drag.from.map((value, side) => value + (drag.sides.includes(side) ? shift[side % 2] : 0));
    this.selected.xyxy = drag.sides.length === 4 ? this.#shifted(drag.from, ...shift) : this.#inside(ordered(stretched));
    this.selected.score = null;
    this.draw();
  }

  #up(event) {
    this.#pointers.delete(event.pointerId);
    const drag = this.#drag;
    if (!drag) return;
    const [left, top, right, bottom] = drag.moved ? this.#onScreen(this.selected.xyxy) : [];
    const isSliver = drag.sides?.length < 4 && Math.min(right - left, bottom - top) < 2;
    if (event.type === "pointercancel" || isSliver) return this.#abandon();
    this.#drag = null;
    if (drag.draws) this.selected = null; // or choosing the next box's class would change this one's
    if (drag.moved) this.#commit(drag.before);
    else if (!drag.pans) this.#selectAt(drag.start);
  }

  #pinch(id, last, point) {
    const [, other] = [...this.#pointers].find(([key]) => key !== id);
    const distance = (from) => Math.max(1, Math.hypot(from[0] - other[0], from[1] - other[1]));
    this.zoom(distance(point) / distance(last), [(last[0] + other[0]) / 2, (last[1] + other[1]) / 2]);
    this.pan((point[0] - last[0]) / 2, (point[1] - last[1]) / 2);
  }

  #abandon() {
    if (this.#drag?.moved) [this.boxes, this.selected] = [this.#drag.before, null];
    this.#drag = null;
    this.draw();
  }

  // Where boxes overlap, the smallest comes first, and each further click takes the next.
  #selectAt(point) {
    const under = this.boxes.filter((box) => this.#covers(box, point, 3)).sort((a, b) => area(a) - area(b));
    this.select(under[under.indexOf(this.selected) + 1] ?? (under.length > 1 ? under[0] : null));
  }

  // Only the selected box is gripped, so that a new one can be drawn across others.
  #grip(point, pointerType) {
    if (!this.selected) return null;
    const [left, top, right, bottom] = this.#onScreen(this.selected.xyxy);
    const within = this.#covers(this.selected, point, 0);
    const reach = Math.min(pointerType === "touch" ? 22 : 9, within ? Math.min(right - left, bottom - top) / 3 : Infinity);
    const gap = ([, [x, y]]) => Math.hypot(x - point[0], y - point[1]);
    const nearest = this.#handles().sort((a, b) => gap(a) - gap(b))[0];
    return gap(nearest) <= reach ? nearest[0] : within ? [0, 1, 2, 3] : null;
  }

  #showCursor(point) {
    const sides = this.#grip(point, "mouse");
    const compass = sides && [[1, "n"], [3, "s"], [0, "w"], [2, "e"]].map(([side, letter]) => (sides.includes(side) ? letter : "")).join("");
    this.stage.style.cursor = this.panning ? "grab" : !sides ? "" : sides.length === 4 ? "move" : `${compass}-resize`;
  }

  #handles() {
    const edges = this.#onScreen(this.selected.xyxy);
    const along = (sides, axis) => edges[sides.find((side) => side % 2 === axis)] ?? (edges[axis] + edges[axis + 2]) / 2;
    const isRoomy = Math.min(edges[2] - edges[0], edges[3] - edges[1]) > 36;
    return HANDLES.filter((sides) => isRoomy || sides.length === 2).map((sides) => [sides, [along(sides, 0), along(sides, 1)]]);
  }

  #commit(before) {
    if (JSON.stringify(before) !== JSON.stringify(this.boxes)) [this.#past, this.#future] = [[...this.#past, before], []];
    this.select(this.selected);
  }

  #travel(from, to) {
    if (!from.length) return;
    to.push(this.boxes);
    this.boxes = from.pop();
    this.select(null);
  }

  #covers(box, [x, y], slack) {
    const [left, top, right, bottom] = this.#onScreen(box.xyxy);
    return x >= left - slack && x <= right + slack && y >= top - slack && y <= bottom + slack;
  }

  #shifted(xyxy, x, y) {
    const shift = [x, y].map((by, axis) => clamp(by, -xyxy[axis], this.#size[axis] - xyxy[axis + 2]));
    return xyxy.map((value, side) => value + shift[side % 2]);
  }

  #fitScale() { return Math.max(1e-3, Math.min((this.stage.clientWidth - 16) / this.#size[0], (this.stage.clientHeight - 16) / this.#size[1])); }
  #inside(xyxy) { return xyxy.map((value, side) => clamp(value, 0, this.#size[side % 2])); }
  #onScreen(xyxy) { return xyxy.map((value, side) => value * this.#view.scale + (side % 2 ? this.#view.y : this.#view.x)); }
  #inPhoto([x, y]) { return [(x - this.#view.x) / this.#view.scale, (y - this.#view.y) / this.#view.scale]; }

  #point({ clientX, clientY }) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }
}
