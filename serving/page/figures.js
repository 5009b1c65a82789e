// The figures of a tray or of many: their headings, how they are written, and how they add up.
import { element } from "./common.js";

/** @import { Answer, Settings } from "./trays.js" */

/**
 * @typedef {object} Figure
 * @property {string} heading
 * @property {(answers: Answer[]) => number | null} of Over all these trays together. Null where none has it.
 * @property {(answer: Answer) => boolean} isWaived
 * @property {(value: number) => string} format
 */

/** @param {number} value */
const whole = (value) => value.toLocaleString("en");

/** @param {number} value */
export const decimal = (value) => (value >= 1000 ? whole(Math.round(value)) : value.toLocaleString("en", { maximumSignificantDigits: 3 }));

/** @param {number} share */
const percent = (share) => `${decimal(100 * share)}%`;

/** @param {boolean} isWaived */
export const waivedMark = (isWaived) => (isWaived ? [element("span", { className: "waived" }, "waived")] : []);

/** @param {(number | null | undefined)[]} values */
function sum(values) {
  const known = values.filter((value) => value != null);
  return known.length ? known.reduce((a, b) => a + b) : null;
}

/** @param {string} key @param {string} heading @returns {Figure} */
const total = (key, heading, format = whole) => ({
  heading,
  format,
  of: (answers) => sum(answers.map(({ totals }) => totals[key])),
  isWaived: (answer) => answer.waived_totals?.includes(key) ?? false,
});

/** A mean of the service's figure, in which each tray weighs as much as its total `weight`.
 * @param {string} key @param {string} heading @param {string} weight @returns {Figure} */
const ratio = (key, heading, weight) => ({
  ...total(key, heading, decimal),
  of(answers) {
    const known = answers.map(({ totals }) => totals).filter((totals) => totals[key] != null);
    const weights = sum(known.map((totals) => totals[weight]));
    return weights ? Number(sum(known.map((totals) => Number(totals[key]) * Number(totals[weight])))) / weights : null;
  },
});

/** @param {string} label @returns {Figure} */
export const classCount = (label) => ({
  heading: label,
  format: whole,
  of: (answers) => sum(answers.map(({ counts }) => (Object.hasOwn(counts, label) ? counts[label] : null))),
  isWaived: (answer) => Object.hasOwn(answer.waived ?? {}, label),
});

/** @type {Figure} */
const ALL_OBJECTS = {
  heading: "All objects",
  format: whole,
  of: (answers) => sum(answers.map(({ totals, detections }) => ("pods" in totals || "weeds" in totals ? null : detections.length))),
  isWaived: (answer) => Boolean(answer.waived),
};

/** The most telling come first. */
export const TABLE_FIGURES = [
  ALL_OBJECTS,
  total("pods", "Pods"),
  total("seeds", "Seeds"),
  ratio("seeds_per_pod", "Seeds per pod", "pods"),
  total("stand_count", "Stand count"),
  total("weeds", "Weeds"),
  ratio("stand_count_per_square_metre", "Stand per m²", "square_metres"),
  ratio("weeds_per_square_metre", "Weeds per m²", "square_metres"),
  ratio("mean_length_mm", "Mean length in mm", "measured"),
  ratio("mean_width_mm", "Mean width in mm", "measured"),
];

/** A card shows one tray, so these need not add up. */
export const CARD_FIGURES = [
  ...TABLE_FIGURES,
  total("weed_outline_cover", "Weed cover", percent),
  total("weed_cover", "Under weed boxes", percent),
  total("square_metres", "Ground in m²", decimal),
];

/** @param {Figure} figure @param {Answer[]} answers */
export function written(figure, answers) {
  const value = figure.of(answers);
  return value === null ? "" : figure.format(value);
}

/** Those besides the model. @param {Settings} settings */
export const describeSettings = ({ field, groundWidth, tile }) => [
  ...(field ? [`field ${field}`] : []),
  ...(groundWidth ? [`${groundWidth} m wide`] : []),
  ...(tile ? ["tiled"] : []),
];
