// The geometry of outlines. A place belongs to an object if it lies inside an odd number of its rings.

/** @import { Box } from "./boxes.js" */
/** @typedef {number[][]} Ring Its points, each an x and a y. */

/** @param {number[]} one @param {number[]} other */
export const distance = ([x, y], [otherX, otherY]) => Math.hypot(x - otherX, y - otherY);
/** @param {number} value */
export const rounded = (value) => Math.round(100 * value) / 100;

/** The outline or, without one, the box. @param {Box} box @returns {Ring[]} */
export function ringsOf({ outline, xyxy: [left, top, right, bottom] }) {
  return outline?.length ? outline : [[[left, top], [right, top], [right, bottom], [left, bottom]]];
}

/** For SVG. @param {Ring[]} rings */
export const pathOf = (rings) => rings.map((ring) => `M${ring.join("L")}Z`).join("");

/** @param {Box} box @param {number[]} point */
export function holds(box, [x, y]) {
  const crossed = ringsOf(box).flatMap(edgesOf).filter(([[x1, y1], [x2, y2]]) => y1 > y !== y2 > y && x < x1 + ((y - y1) * (x2 - x1)) / (y2 - y1));
  return crossed.length % 2 === 1;
}

/** With other edges, and its outline moved and stretched along. Edges that have crossed mirror it. @param {Box} box @param {number[]} edges */
export function withEdges({ label, xyxy, outline }, edges) {
  /** @param {number} value @param {number} axis */
  const move = (value, axis) => rounded(edges[axis] + ((value - xyxy[axis]) * (edges[axis + 2] - edges[axis])) / (xyxy[axis + 2] - xyxy[axis] || 1));
  return { label, xyxy: extentOf([edges.slice(0, 2), edges.slice(2)]), outline: outline?.map((ring) => ring.map((point) => point.map(move))) };
}

/** @param {number[][]} points */
export function extentOf(points) {
  return [Math.min, Math.max].flatMap((pick) => [0, 1].map((axis) => points.reduce((best, point) => pick(best, point[axis]), points[0][axis])));
}

/** Whether the stroke comes back to about where it began. @param {number[][]} stroke */
export function isLoop(stroke) {
  const [left, top, right, bottom] = extentOf(stroke);
  return distance(stroke[0], stroke[stroke.length - 1]) < 0.3 * Math.max(right - left, bottom - top);
}

/**
 * The stroke takes the place of the shorter way between its ends, on the ring that is nearest to them.
 * @param {Ring[]} rings @param {number[][]} stroke
 * @returns {{rings: Ring[], gap: number}} `gap` is how far from that ring the further end lies.
 */
export function redrawn(rings, stroke) {
  const [nearest] = rings.map((ring) => {
    const [start, end] = [stroke[0], stroke[stroke.length - 1]].map((point) => nearestOn(ring, point));
    return { ring, start, end, gap: Math.max(start.gap, end.gap) };
  }).sort((a, b) => a.gap - b.gap);
  const { ring, start, end, gap } = nearest;
  const ways = [wayAlong(ring, end, start), wayAlong(ring, start, end).reverse()];
  const [kept] = ways.sort((a, b) => lengthOf(b) - lengthOf(a));
  return { rings: rings.map((one) => (one === ring ? [...stroke, ...kept] : one)), gap };
}

/** @param {Ring} ring */
const edgesOf = (ring) => ring.map((point, place) => [point, ring[(place + 1) % ring.length]]);
/** @param {number[][]} line */
const lengthOf = (line) => line.slice(1).reduce((sum, point, place) => sum + distance(point, line[place]), 0);

/** @typedef {{point: number[], gap: number, place: number}} Foot `place` counts the ring's edges, with a fraction. */

/** @param {Ring} ring @param {number[]} target @returns {Foot} */
function nearestOn(ring, target) {
  return edgesOf(ring).map(([from, to], edge) => {
    const [run, rise] = [to[0] - from[0], to[1] - from[1]];
    const share = Math.min(Math.max(((target[0] - from[0]) * run + (target[1] - from[1]) * rise) / (run ** 2 + rise ** 2 || 1), 0), 1);
    const point = [from[0] + share * run, from[1] + share * rise].map(rounded);
    return { point, gap: distance(point, target), place: edge + share };
  }).reduce((best, foot) => (foot.gap < best.gap ? foot : best));
}

/** In the ring's own direction. @param {Ring} ring @param {Foot} from @param {Foot} to */
function wayAlong(ring, from, to) {
  const last = to.place < from.place ? to.place + ring.length : to.place;
  return [from.point, ...[...ring, ...ring].slice(Math.floor(from.place) + 1, Math.ceil(last)), to.point];
}
