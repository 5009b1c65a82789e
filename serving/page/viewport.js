// Zoom and pan: where the photo lies on the stage.

const MAX_ZOOM = 16;
const MARGIN = 8; // screen pixels around a fitted photo
const OVERSCROLL = 40; // so that a box at the photo's edge can be gripped

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewport {
  /** Of the photo's top left corner, in screen pixels. */
  offset = [0, 0];
  scale = 1;
  #photoSize = [1, 1];
  #stageSize = [1, 1];
  #isFitted = true;

  get middle() { return this.#stageSize.map((length) => length / 2); }

  /** @param {number[]} size */
  openPhoto(size) {
    this.#photoSize = size;
    this.fit();
  }

  /** @param {number[]} size */
  resizeStage(size) {
    this.#stageSize = size;
    if (this.#isFitted) this.fit();
    else this.pan([0, 0]);
  }

  fit() {
    [this.scale, this.#isFitted] = [this.#fittedScale(), true];
    this.pan([0, 0]);
  }

  /** @param {number} factor @param {number[]} around The point on the stage that stays in place. */
  zoom(factor, around) {
    const least = this.#fittedScale();
    const scale = clamp(this.scale * factor, least, Math.max(MAX_ZOOM, least));
    this.offset = this.offset.map((offset, axis) => around[axis] - ((around[axis] - offset) * scale) / this.scale);
    [this.scale, this.#isFitted] = [scale, scale === least];
    this.pan([0, 0]);
  }

  /** @param {number[]} by */
  pan(by) {
    this.offset = this.offset.map((offset, axis) => {
      const spare = this.#stageSize[axis] - this.#photoSize[axis] * this.scale;
      return spare > 0 ? spare / 2 : clamp(offset + by[axis], spare - OVERSCROLL, OVERSCROLL);
    });
  }

  /** Brings a box to the middle, unless all of it is in view. @param {number[]} xyxy */
  reveal(xyxy) {
    const edges = this.toScreen(xyxy);
    if (edges.every((value, edge) => value >= 0 && value <= this.#stageSize[edge % 2])) return;
    this.pan(this.middle.map((middle, axis) => middle - (edges[axis] + edges[axis + 2]) / 2));
  }

  /** @param {number[]} coordinates x and y in turn. */
  toScreen(coordinates) { return coordinates.map((value, place) => value * this.scale + this.offset[place % 2]); }

  /** @param {number[]} coordinates x and y in turn. */
  toPhoto(coordinates) { return coordinates.map((value, place) => (value - this.offset[place % 2]) / this.scale); }

  #fittedScale() {
    return Math.max(1e-3, Math.min(...this.#stageSize.map((length, axis) => (length - 2 * MARGIN) / this.#photoSize[axis])));
  }
}
