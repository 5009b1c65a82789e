// Draws a photo with its boxes and outlines, and turns what the mouse, fingers and keys do there into edits.
import { BoxList } from "./boxes.js";
import { $, svgElement } from "./common.js";
import { distance, extentOf, holds, isLoop, pathOf, redrawn, ringsOf, rounded, withEdges } from "./outlines.js";
import { Viewport, clamp } from "./viewport.js";

/** @import { Box } from "./boxes.js" */
/** @import { Clicks } from "./clicks.js" */
/** @import { Hint } from "./review-api.js" */
/**
 * @typedef {object} Drag
 * @property {number[]} start
 * @property {boolean} pans
 * @property {boolean} [hasPanned]
 * @property {number[] | null} edges Those of the selected box that it moves. Null draws a new box.
 * @property {Box} [preview] The box as it would be if the drag ended now.
 * @property {number[][]} [stroke] What the outline tool has drawn, in the photo's pixels.
 */

// Which of left, top, right and bottom each handle moves.
const HANDLES = [[0, 1], [2, 1], [0, 3], [2, 3], [0], [1], [2], [3]];
const WHOLE_BOX = [0, 1, 2, 3];
// In screen pixels, for a mouse. A finger gets twice as much.
const [MIN_DRAG, TAP_SLACK, HANDLE_REACH] = [4, 4, 10];
const [STROKE_STEP, STROKE_REACH] = [3, 20];
const [REPAINT_MS, REST_MS] = [150, 400];

/** @param {Box} box */
const area = ({ xyxy: [left, top, right, bottom] }) => (right - left) * (bottom - top);
/** @param {number[]} xyxy */
const shortSide = ([left, top, right, bottom]) => Math.min(right - left, bottom - top);
/** @param {number[]} xyxy */
const rectangle = ([x, y, right, bottom]) => ({ x, y, width: right - x, height: bottom - y });
/** @param {number[]} from @param {number[]} to */
const between = (from, to) => to.map((value, axis) => value - from[axis]);
/** @param {PointerEvent} event */
const toleranceOf = ({ pointerType }) => (pointerType === "touch" ? 2 : 1);
/** @param {number[][][]} outline */
const outlined = (outline) => ({ outline, xyxy: extentOf(outline.flat()) });
/** @param {Box} box */
const shapeOf = ({ outline, xyxy }) => (outline?.length ? svgElement("path", { d: pathOf(outline), class: "box" }) : svgElement("rect", { ...rectangle(xyxy), class: "box" }));

export class Editor {
  /** While it is set, as by a held space bar, a drag pans. */
  panning = false;
  #list = new BoxList([], [1, 1], () => {});
  #viewport = new Viewport();
  /** @type {Map<Box, SVGElement>} */
  #drawn = new Map();
  /** @type {Map<number, number[]>} */
  #pointers = new Map();
  /** @type {Drag | null} */
  #drag = null;
  /** @type {Hint[]} */
  #hints = [];
  #paintedScale = 1;
  #repaintTimer = 0;
  #restTimer = 0;
  /** The part of the photo that SAM was last told of. */
  #visible = "";
  #stage = $("stage");
  #classes;
  #clicks;

  /**
   * @param {{colourOf: (label: string) => string, labelForNewBox: () => string}} classes An empty label refuses the box.
   * @param {Clicks} clicks
   */
  constructor(classes, clicks) {
    this.#classes = classes;
    this.#clicks = clicks;
    const stage = this.#stage;
    stage.onpointerdown = (event) => this.#down(event);
    stage.onpointermove = (event) => this.#move(event);
    stage.onpointerup = stage.onpointercancel = (event) => this.#up(event);
    stage.oncontextmenu = (event) => event.preventDefault();
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#viewport.zoom(Math.exp(-event.deltaY * (event.deltaMode || event.ctrlKey ? 0.02 : 0.002)), this.#point(event));
      this.#drawView();
    }, { passive: false });
    new ResizeObserver(() => this.#measure()).observe(stage);
  }

  get isDragging() { return this.#drag !== null; }

  /** @param {BoxList} list @param {HTMLImageElement} image @param {Hint[]} hints */
  draw(list, image, hints) {
    this.#hints = hints;
    if (list !== this.#list) {
      [this.#list, this.#drag] = [list, null];
      $("photo").replaceWith(Object.assign(image, { id: "photo", alt: "", draggable: false, width: list.size[0], height: list.size[1] }));
      this.#viewport.openPhoto(list.size);
      this.#visible = `${[0, 0, ...list.size]}`;
      this.#measure();
    }
    const present = new Set(list.boxes);
    for (const [box, shape] of this.#drawn) {
      if (present.has(box)) continue;
      shape.remove();
      this.#drawn.delete(box);
    }
    const layer = $("boxes");
    for (const box of list.boxes) {
      const shape = this.#drawn.get(box) ?? layer.appendChild(shapeOf(box));
      const colour = this.#classes.colourOf(box.label);
      if (shape.getAttribute("stroke") !== colour) for (const part of ["stroke", "color"]) shape.setAttribute(part, colour);
      this.#drawn.set(box, shape);
    }
    // A dark line under each box makes it stand out on any soil. As one path, they cost far less than a filter.
    const outlines = pathOf(list.boxes.flatMap(ringsOf));
    if ($("shadows").getAttribute("d") !== outlines) $("shadows").setAttribute("d", outlines);
    this.#drawView();
  }

  /** Around the selected box, if there is one. @param {number} factor */
  zoom(factor) {
    const { selected } = this.#list;
    const [left, top, right, bottom] = selected ? this.#viewport.toScreen(selected.xyxy) : [];
    this.#viewport.zoom(factor, selected ? [(left + right) / 2, (top + bottom) / 2] : this.#viewport.middle);
    this.revealSelected();
  }

  fit() {
    this.#viewport.fit();
    this.#drawView();
  }

  revealSelected() {
    if (this.#list.selected) this.#viewport.reveal(this.#list.selected.xyxy);
    this.#drawView();
  }

  addInMiddle() {
    const label = this.#classes.labelForNewBox();
    const [x, y] = this.#viewport.middle;
    if (label) this.#list.add({ label, xyxy: this.#inside(this.#viewport.toPhoto([x - 40, y - 40, x + 40, y + 40])) }, true);
  }

  /** Moves or resizes the selected box. Without one, it pans. @param {number[]} direction @param {boolean} resizes */
  nudge(direction, resizes) {
    const { selected } = this.#list;
    if (selected) {
      const by = direction.map((sign) => (3 * sign) / this.#viewport.scale);
      const xyxy = this.#moved(selected.xyxy, resizes ? [2, 3] : WHOLE_BOX, by);
      if (shortSide(xyxy) >= Math.min(1, shortSide(selected.xyxy))) this.#list.changeSelected(withEdges(selected, xyxy));
    } else this.#viewport.pan(direction.map((sign) => -60 * sign));
    this.revealSelected();
  }

  #measure() {
    if (this.#stage.clientWidth) this.#viewport.resizeStage([this.#stage.clientWidth, this.#stage.clientHeight]);
    this.#drawView(true);
  }

  /**
   * All that a pan, a zoom or a drag changes. The browser shifts and stretches what it has painted, whatever the number
   * of boxes, and paints them sharp again when a zoom rests.
   */
  #drawView(repaints = false) {
    const { offset: [x, y], scale } = this.#viewport;
    if (repaints || Math.abs(Math.log2(scale / this.#paintedScale)) > 1) {
      this.#paintedScale = scale;
      $("photo").style.transform = `scale(${scale})`;
      $("boxes").setAttribute("transform", `scale(${scale})`);
    }
    $("plane").style.transform = `translate(${x}px, ${y}px) scale(${scale / this.#paintedScale})`;
    clearTimeout(this.#repaintTimer);
    if (scale !== this.#paintedScale) this.#repaintTimer = setTimeout(() => this.#drawView(true), REPAINT_MS);
    const active = this.#drag?.preview ?? this.#list.selected;
    $("selection").replaceChildren(...(active ? this.#selection(active) : []), ...this.#unfinished());
    $("hints").replaceChildren(...this.#hints.flatMap((hint) => this.#hint(hint)));
    this.#reportView();
  }

  /** Once it rests, since each new view may cost SAM seconds. A press means that it has. */
  #reportView(atOnce = false) {
    const view = this.#inside(this.#viewport.toPhoto([0, 0, this.#stage.clientWidth, this.#stage.clientHeight]));
    clearTimeout(this.#restTimer);
    if (`${view}` === this.#visible || !this.#stage.clientWidth) return;
    if (!atOnce) return void (this.#restTimer = setTimeout(() => this.#reportView(true), REST_MS));
    this.#visible = `${view}`;
    this.#clicks.look(view);
  }

  /** The stroke that is being drawn, and the clicks that wait for an answer. */
  #unfinished() {
    const marks = this.#clicks.tasks.flatMap(({ mark }) => (mark ? [this.#viewport.toScreen(mark)] : []));
    const stroke = this.#drag?.stroke?.map((point) => this.#viewport.toScreen(point));
    return [...marks.map(([cx, cy]) => svgElement("circle", { cx, cy, r: 5, class: "handle" })), ...(stroke ? [svgElement("polyline", { points: stroke.join(" ") })] : [])];
  }

  /** A little outside its place, so that it hides no box. @param {Hint} hint */
  #hint({ text, xyxy }) {
    const edges = this.#viewport.toScreen(xyxy).map((value, edge) => value + (edge < 2 ? -4 : 4));
    const caption = svgElement("text", { x: Math.max(2, edges[0]), y: edges[3] + 18 < this.#stage.clientHeight ? edges[3] + 14 : edges[1] - 5 });
    caption.textContent = text;
    return [svgElement("rect", rectangle(edges)), caption];
  }

  /** @param {Box} box */
  #selection(box) {
    const [edges, colour] = [this.#viewport.toScreen(box.xyxy), this.#classes.colourOf(box.label)];
    const handles = this.#handles(box).map(({ point: [x, y] }) => svgElement("rect", { x: x - 4, y: y - 4, width: 8, height: 8, class: "handle" }));
    const caption = svgElement("text", { x: Math.max(2, edges[0]), y: edges[1] > 24 ? edges[1] - 9 : edges[3] + 18, fill: colour });
    caption.textContent = box.score ? `${box.label} ${box.score.toFixed(2)}` : box.label;
    const rings = box.outline?.map((ring) => ring.map((point) => this.#viewport.toScreen(point))) ?? [];
    const outline = rings.length ? [svgElement("path", { d: pathOf(rings), stroke: colour })] : [];
    return [...outline, svgElement("rect", { ...rectangle(edges), stroke: colour, class: "selected" }), ...handles, caption];
  }

  /** @param {PointerEvent} event */
  #down(event) {
    event.preventDefault();
    if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
    this.#stage.setPointerCapture(event.pointerId);
    const [start, pans] = [this.#point(event), this.panning || event.button > 0];
    this.#pointers.set(event.pointerId, start);
    // The first finger of a pinch draws nothing.
    this.#drag = this.#pointers.size > 1 ? null : { start, pans, edges: this.#gripped(start, toleranceOf(event)) };
    this.#drawView();
  }

  /** @param {PointerEvent} event */
  #move(event) {
    const [point, last] = [this.#point(event), this.#pointers.get(event.pointerId)];
    if (!last) return this.#showCursor(point);
    this.#pointers.set(event.pointerId, point);
    const [other] = [...this.#pointers.values()].filter((one) => one !== point);
    const drag = this.#drag;
    if (other) this.#pinch(other, last, point);
    else if (drag?.pans) {
      drag.hasPanned ||= distance(drag.start, point) >= MIN_DRAG;
      this.#viewport.pan(between(last, point));
    } else if (drag && (drag.preview || drag.stroke || distance(drag.start, point) >= MIN_DRAG * toleranceOf(event))) {
      if (this.#clicks.tool === "outline") this.#extendStroke(drag, point);
      else this.#stretch(drag, point);
    }
    this.#drawView();
  }

  /** @param {Drag} drag @param {number[]} point */
  #stretch(drag, point) {
    const { selected } = this.#list;
    if (drag.edges && selected) {
      const by = between(drag.start, point).map((pixels) => pixels / this.#viewport.scale);
      drag.preview = withEdges(selected, this.#moved(selected.xyxy, drag.edges, by));
      return;
    }
    const label = this.#classes.labelForNewBox();
    if (label) drag.preview = { label, xyxy: extentOf([drag.start, point].map((corner) => this.#onPhoto(corner))) };
    else this.#drag = null;
  }

  /** @param {PointerEvent} event */
  #up(event) {
    this.#pointers.delete(event.pointerId);
    const drag = this.#drag;
    this.#drag = null;
    if (drag && event.type === "pointerup") {
      const { preview, edges, stroke, start } = drag;
      this.#reportView(!drag.pans);
      if (drag.pans) {
        if (event.button === 2 && this.#clicks.tool === "click" && !drag.hasPanned) this.#deleteAt(start);
      } else if (stroke) this.#endStroke(stroke, event);
      else if (!preview) this.#tap(start, event);
      else if (edges === WHOLE_BOX || shortSide(preview.xyxy) * this.#viewport.scale >= 2) {
        if (edges) this.#list.changeSelected(preview);
        else this.#addDrawn(preview);
      }
    }
    this.#drawView();
  }

  /** @param {Box} box */
  #addDrawn(box) {
    this.#list.add(box, false); // if it were selected, choosing the next box's class would change this one's
    if (this.#clicks.tool !== "box") this.#clicks.tighten(box);
  }

  /** @param {number[]} point @param {PointerEvent} event */
  #tap(point, event) {
    const [{ tool }, { boxes, selected }, place] = [this.#clicks, this.#list, this.#onPhoto(point)];
    const isOnPhoto = distance(this.#viewport.toScreen(place), point) < 1;
    if (isOnPhoto && (tool === "refine" || (tool === "click" && event.shiftKey))) this.#clicks.refine(place);
    else if (isOnPhoto && tool === "click" && !selected && !boxes.some((box) => holds(box, place))) {
      const label = this.#classes.labelForNewBox();
      if (label) this.#clicks.click(place, label);
    } else this.#selectAt(point, TAP_SLACK * toleranceOf(event));
  }

  /** @param {number[]} point */
  #deleteAt(point) {
    const [smallest] = this.#holding(this.#list.boxes, point);
    if (smallest) this.#list.exchange(smallest, []);
  }

  /** @param {Drag} drag @param {number[]} point */
  #extendStroke(drag, point) {
    const stroke = (drag.stroke ??= [this.#onPhoto(drag.start)]);
    if (distance(this.#viewport.toScreen(stroke[stroke.length - 1]), point) >= STROKE_STEP) stroke.push(this.#onPhoto(point));
  }

  /**
   * A loop is a whole outline: the selected object's, or a new object's. With Shift, it is a hole or a further part.
   * Any other stroke redraws the stretch between its ends.
   * @param {number[][]} stroke @param {PointerEvent} event
   */
  #endStroke(stroke, event) {
    const { boxes, selected } = this.#list;
    if (isLoop(stroke)) {
      if (shortSide(extentOf(stroke)) * this.#viewport.scale < MIN_DRAG) return;
      if (selected && event.shiftKey && selected.outline?.length) return this.#list.changeSelected(outlined([...selected.outline, stroke]));
      const drawn = { ...outlined([stroke]), outlined_by: undefined };
      if (selected) return this.#list.changeSelected(drawn);
      const label = this.#classes.labelForNewBox();
      return void (label && this.#list.add({ label, ...drawn }, false));
    }
    const [reach, start] = [(STROKE_REACH * toleranceOf(event)) / this.#viewport.scale, this.#viewport.toScreen(stroke[0])];
    const [nearest] = (selected ? [selected] : boxes.filter((box) => this.#distance(box, start) <= reach * this.#viewport.scale))
      .flatMap((box) => (box.outline?.length ? [{ box, ...redrawn(box.outline, stroke) }] : [])).sort((a, b) => a.gap - b.gap);
    if (!nearest || nearest.gap > reach) this.#clicks.say("Start and end the stroke on an outline, or draw a loop.");
    else if (shortSide(extentOf(nearest.rings.flat())) > 0) this.#list.exchange(nearest.box, [{ ...nearest.box, score: null, ...outlined(nearest.rings) }]);
  }

  /** @param {number[]} other The finger that stayed. @param {number[]} last @param {number[]} point */
  #pinch(other, last, point) {
    const [before, after] = [last, point].map((finger) => Math.max(1, distance(other, finger)));
    this.#viewport.zoom(after / before, last.map((value, axis) => (value + other[axis]) / 2));
    this.#viewport.pan(between(last, point).map((pixels) => pixels / 2));
  }

  /**
   * Of the objects that hold the point, the smallest comes first, and each further tap takes the next. A box that the
   * point only lies in or near is taken when none holds it.
   * @param {number[]} point @param {number} slack
   */
  #selectAt(point, slack) {
    const { boxes, selected } = this.#list;
    const near = boxes.filter((box) => this.#distance(box, point) <= slack);
    const holding = this.#holding(near, point);
    const under = holding.length ? holding : near.sort((a, b) => this.#distance(a, point) - this.#distance(b, point)).slice(0, 1);
    this.#list.select(under[selected ? under.indexOf(selected) + 1 : 0] ?? (under.length > 1 ? under[0] : null));
  }

  /** From the smallest. @param {Box[]} boxes @param {number[]} point */
  #holding(boxes, point) {
    return boxes.filter((box) => holds(box, this.#viewport.toPhoto(point))).sort((a, b) => area(a) - area(b));
  }

  /** Only the selected box is gripped, so that a new one can be drawn across others. @param {number[]} point @param {number} tolerance */
  #gripped(point, tolerance) {
    const { selected } = this.#list;
    if (!selected || this.#clicks.tool === "outline") return null;
    const isWithin = this.#distance(selected, point) === 0;
    const reach = Math.min(HANDLE_REACH * tolerance, isWithin ? (shortSide(selected.xyxy) * this.#viewport.scale) / 3 : Infinity);
    const gaps = this.#handles(selected).map((handle) => ({ ...handle, gap: distance(handle.point, point) }));
    const [nearest] = gaps.sort((a, b) => a.gap - b.gap);
    return nearest.gap <= reach ? nearest.edges : isWithin ? WHOLE_BOX : null;
  }

  /** @param {number[]} point */
  #showCursor(point) {
    const edges = this.#gripped(point, 1);
    const compass = edges?.toReversed().map((edge) => "wnes"[edge]).join("");
    this.#stage.style.cursor = this.panning ? "grab" : !edges ? "" : edges === WHOLE_BOX ? "move" : `${compass}-resize`;
  }

  /** @param {Box} box */
  #handles(box) {
    if (this.#clicks.tool === "outline") return [];
    const onScreen = this.#viewport.toScreen(box.xyxy);
    return HANDLES.filter((edges) => shortSide(onScreen) > 36 || edges.length === 2).map((edges) => ({
      edges,
      point: [0, 1].map((axis) => onScreen[edges.find((edge) => edge % 2 === axis) ?? -1] ?? (onScreen[axis] + onScreen[axis + 2]) / 2),
    }));
  }

  /** In screen pixels, and 0 inside the box. @param {Box} box @param {number[]} point */
  #distance(box, [x, y]) {
    const [left, top, right, bottom] = this.#viewport.toScreen(box.xyxy);
    return Math.hypot(x - clamp(x, left, right), y - clamp(y, top, bottom));
  }

  /** A whole box keeps its size at the photo's border. @param {number[]} xyxy @param {number[]} edges @param {number[]} by */
  #moved(xyxy, edges, by) {
    const shift = edges === WHOLE_BOX ? by.map((pixels, axis) => clamp(pixels, -xyxy[axis], this.#list.size[axis] - xyxy[axis + 2])) : by;
    return this.#inside(xyxy.map((value, edge) => value + (edges.includes(edge) ? shift[edge % 2] : 0)));
  }

  /** @param {number[]} xyxy */
  #inside(xyxy) { return xyxy.map((value, edge) => rounded(clamp(value, 0, this.#list.size[edge % 2]))); }

  /** The photo's nearest place to one on the screen. @param {number[]} point */
  #onPhoto(point) { return this.#inside(this.#viewport.toPhoto(point)); }

  /** @param {MouseEvent} event */
  #point({ clientX, clientY }) {
    const { left, top } = this.#stage.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }
}
