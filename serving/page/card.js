// One tray in full: its name, its settings, and its answer or why it has none.
import { $, element, svgElement } from "./common.js";
import { CARD_FIGURES, classCount, decimal, describeSettings, waivedMark, written } from "./figures.js";

/** @import { Answer, Tray, TrayList } from "./trays.js" */

export class Card {
  #id = 0;
  #hasAnswer = false;
  #list;

  /** @param {TrayList} list */
  constructor(list) {
    this.#list = list;
  }

  /** @param {Tray} tray @param {string} status */
  draw(tray, status) {
    const { id, settings, answer, problem } = tray;
    const name = $("tray-name", HTMLInputElement);
    // The list is a moment behind the keys.
    if (id !== this.#id || document.activeElement !== name || !document.hasFocus()) name.value = tray.name;
    name.placeholder = tray.file;
    if (id !== this.#id || Boolean(answer) !== this.#hasAnswer) {
      $("answer").replaceChildren(...(answer ? answerParts(answer, this.#list.preview(id)) : []));
    }
    [this.#id, this.#hasAnswer] = [id, Boolean(answer)];

    const model = answer ? `${settings.model}:${answer.version}` : settings.model;
    $("tray-settings").textContent = [model, ...describeSettings(settings), ...(tray.name === tray.file ? [] : [tray.file])].join(" · ");
    Object.assign($("tray-status"), { textContent: problem ?? status, className: problem ? "problem" : "", hidden: Boolean(answer) });
    $("tray-actions").hidden = Boolean(answer);
    $("resend").hidden = !problem;
  }
}

/** The figures come before the picture, so that a phone shows them first.
 * @param {Answer} answer @param {Promise<string | undefined>} preview */
function answerParts(answer, preview) {
  const figures = CARD_FIGURES.filter((figure) => figure.of([answer]) !== null).map((figure) => element(
    "div", {}, element("dt", {}, figure.heading, ...waivedMark(figure.isWaived(answer))), element("dd", {}, written(figure, [answer])),
  ));
  const image = element("img", { alt: "The photo, with a box around each object", width: answer.width, height: answer.height });
  preview.then((source) => source && (image.src = source));
  const overlay = svgElement("svg", { viewBox: `0 0 ${answer.width} ${answer.height}` });
  const rows = answer.legend.map(({ label, colour }) => classRow(answer, label, colour, overlay.appendChild(boxLayer(answer, label, colour))));
  const waivers = Object.entries(answer.waived ?? {}).map(([label, reason]) => `The gate waived ${label}, so its count may be far off. The reason: ${reason}`);
  return [
    element("dl", { className: "figures" }, ...figures),
    ...answer.warnings.map(({ message }) => element("p", { className: "warning" }, message)),
    element("div", { className: "picture" }, image, overlay),
    element("table", { className: "counts" }, element("caption", {}, "Untick a class to hide its boxes"), element("tbody", {}, ...rows)),
    ...waivers.map((text) => element("p", { className: "waiver" }, text)),
    ...(answer.review_id ? [element("a", { href: `review#photo=${answer.review_id}` }, "Review it")] : []),
  ];
}

/** @param {Answer} answer @param {string} label @param {string} colour */
function boxLayer(answer, label, colour) {
  const layer = svgElement("g", { stroke: colour });
  for (const { score, xyxy: [x, y, right, bottom] } of answer.detections.filter((one) => one.label === label)) {
    const box = layer.appendChild(svgElement("rect", { x, y, width: right - x, height: bottom - y }));
    box.appendChild(svgElement("title")).textContent = `${label} ${score.toFixed(2)}`;
  }
  return layer;
}

/** @param {Answer} answer @param {string} label @param {string} colour @param {SVGElement} layer */
function classRow(answer, label, colour, layer) {
  const shown = element("input", { type: "checkbox", checked: true, onchange: () => layer.toggleAttribute("hidden") });
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = colour;
  const [count, densities] = [classCount(label), answer.totals.per_square_metre];
  const cells = [written(count, [answer]), ...(densities ? [`${decimal(densities[label])} / m²`] : [])];
  const heading = element("th", {}, element("label", {}, shown, swatch, label, ...waivedMark(count.isWaived(answer))));
  return element("tr", {}, heading, ...cells.map((text) => element("td", {}, text)));
}
