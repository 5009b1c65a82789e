// The boxes of the open photo, with the selection and undo. A box is never changed: an edit puts a new one in its place.

/** @import { Ring } from "./outlines.js" */
/**
 * @typedef {object} Box
 * @property {string} label
 * @property {number[]} xyxy Left, top, right and bottom, in the photo's pixels.
 * @property {number | null} [score]
 * @property {Ring[] | null} [outline]
 * @property {string | null} [outlined_by] The model that proposed the outline, unless a person has drawn all of it.
 */
/** @typedef {{boxes: Box[], selected: Box | null}} Snapshot */

const ROWS = 8; // the keyboard walks through the photo in this many bands, each from left to right

/** Apart from scores, and from the service's rounding. @param {Box[]} boxes @param {Box[]} others */
export function areSame(boxes, others) {
  /** @param {Box} box */
  const numbersOf = ({ xyxy, outline }) => [xyxy, outline ?? []].flat(3);
  /** @param {number[]} numbers @param {number[]} others */
  const areNear = (numbers, others) => numbers.length === others.length && numbers.every((value, place) => Math.abs(value - others[place]) < 0.006);
  /** @param {Box} box @param {Box} other */
  const match = (box, other) => box === other || (box.label === other.label && areNear(numbersOf(box), numbersOf(other)));
  return boxes.length === others.length && boxes.every((box, place) => match(box, others[place]));
}

export class BoxList {
  /** @type {Box | null} */
  selected = null;
  /** The box that was selected last, which may be gone. The keyboard goes on from its place. @type {Box | null} */
  #cursor = null;
  /** @type {Snapshot[]} */
  #past = [];
  /** @type {Snapshot[]} */
  #future = [];
  #onChange;

  /** @param {Box[]} boxes @param {number[]} size The photo's width and height. @param {(isEdit: boolean) => void} onChange */
  constructor(boxes, size, onChange) {
    this.boxes = boxes;
    this.size = size;
    this.#onChange = onChange;
  }

  get canUndo() { return this.#past.length > 0; }
  get canRedo() { return this.#future.length > 0; }

  /** @param {Box | null} box */
  select(box) {
    this.#show({ boxes: this.boxes, selected: box });
  }

  /** Selects the next box or the one before. @param {1 | -1} direction */
  step(direction) {
    const cursor = this.#cursor;
    /** @param {Box} box */
    const row = ({ xyxy }) => Math.floor((ROWS * xyxy[1]) / this.size[1]);
    const withCursor = cursor && !this.boxes.includes(cursor) ? [...this.boxes, cursor] : this.boxes;
    const order = withCursor.toSorted((a, b) => row(a) - row(b) || a.xyxy[0] - b.xyxy[0]);
    const place = cursor ? (order.indexOf(cursor) + direction) % order.length : Math.min(direction, 0);
    if (this.boxes.length) this.select(order.at(place) ?? null);
  }

  /** @param {Box} box @param {boolean} selects */
  add(box, selects) {
    this.#edit([...this.boxes, box], selects ? box : null);
  }

  /** @param {Partial<Box>} change */
  changeSelected(change) {
    if (!this.selected) return;
    const changed = { ...this.selected, ...change, score: null };
    this.#edit(this.boxes.map((box) => (box === this.selected ? changed : box)), changed);
  }

  /** Leaves the selection as it is. @param {Box | undefined} old Without one, the others are added. @param {Box[]} others */
  exchange(old, others) {
    const boxes = old ? this.boxes.flatMap((box) => (box === old ? others : box)) : [...this.boxes, ...others];
    this.#edit(boxes, old && old === this.selected ? others[0] ?? null : this.selected);
  }

  removeSelected() {
    this.#edit(this.boxes.filter((box) => box !== this.selected), null);
  }

  /** @param {Box[]} boxes */
  replaceAll(boxes) {
    this.#edit(boxes, null);
  }

  undo() { this.#travel(this.#past, this.#future); }
  redo() { this.#travel(this.#future, this.#past); }

  /** @param {Box[]} boxes @param {Box | null} selected */
  #edit(boxes, selected) {
    if (areSame(boxes, this.boxes)) return;
    this.#past.push({ boxes: this.boxes, selected: this.selected });
    this.#future = [];
    this.#show({ boxes, selected });
  }

  /** @param {Snapshot[]} from @param {Snapshot[]} to */
  #travel(from, to) {
    const snapshot = from.pop();
    if (!snapshot) return;
    to.push({ boxes: this.boxes, selected: this.selected });
    this.#show(snapshot);
  }

  /** @param {Snapshot} snapshot */
  #show({ boxes, selected }) {
    const isEdit = boxes !== this.boxes;
    [this.boxes, this.selected, this.#cursor] = [boxes, selected, selected ?? this.#cursor];
    this.#onChange(isEdit);
  }
}
