// The trays of one model: their totals, a row for each, and the CSV.
import { counted, element, request } from "./common.js";
import { classCount, describeSettings, TABLE_FIGURES, waivedMark, written } from "./figures.js";
import { nameOf } from "./trays.js";

/** @import { Figure } from "./figures.js" */
/** @import { Tray } from "./trays.js" */
/** @typedef {{select: (id: number) => void, retry: (id: number) => void, download: () => void}} Actions */

const CSV_LIMIT_MS = 60_000;

/** Leaves in place the children that stay, so that they keep the focus and a tap that has begun.
 * @param {Element} parent @param {Element[]} children */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

export class Table {
  #head = element("thead");
  #body = element("tbody");
  #download;
  #actions;
  /** Each row, with all that it was drawn from. @type {Map<number, {tray: Tray, rest: string, row: HTMLElement}>} */
  #rows = new Map();

  /** @param {string} model @param {Actions} actions */
  constructor(model, actions) {
    this.#actions = actions;
    this.#download = element("button", { onclick: actions.download }, "Download CSV");
    this.element = element(
      "section", {},
      element("div", { className: "heading" }, element("h2", {}, model), this.#download),
      element("div", { className: "scroller" }, element("table", {}, this.#head, this.#body)),
    );
  }

  /** @param {Tray[]} trays @param {Tray} selected @param {(tray: Tray) => string} statusOf */
  draw(trays, selected, statusOf) {
    const answers = trays.flatMap(({ answer }) => answer ?? []);
    const classes = new Set(answers.flatMap(({ legend }) => legend.map(({ label }) => label)));
    const columns = [...TABLE_FIGURES.filter((figure) => figure.of(answers) !== null), ...[...classes].map(classCount)];
    const headings = columns.map((figure) => element("th", { scope: "col" }, figure.heading, ...waivedMark(answers.some(figure.isWaived))));
    const tally = `Total of ${answers.length < trays.length ? `${answers.length} of ` : ""}${counted(trays.length, "tray")}`;
    this.#head.replaceChildren(
      element("tr", {}, element("th", { scope: "col" }, "Tray"), ...headings),
      element("tr", { className: "total" }, element("th", { scope: "row" }, tally), ...columns.map((figure) => element("td", {}, written(figure, answers)))),
    );
    this.#download.disabled = !answers.length;

    const layout = JSON.stringify(columns.map(({ heading }) => heading));
    this.#rows = new Map(trays.toReversed().map((tray) => {
      const [drawn, status] = [this.#rows.get(tray.id), statusOf(tray)];
      const rest = layout + status;
      return [tray.id, drawn?.tray === tray && drawn.rest === rest ? drawn : { tray, rest, row: this.#row(tray, columns, status) }];
    }));
    for (const { tray, row } of this.#rows.values()) row.ariaCurrent = String(tray === selected);
    arrange(this.#body, [...this.#rows.values()].map(({ row }) => row));
  }

  /** @param {Tray} tray @param {Figure[]} columns @param {string} status */
  #row(tray, columns, status) {
    const { id, answer, problem } = tray;
    const heading = element("th", { scope: "row" }, element("button", { className: "name" }, nameOf(tray)), element("small", {}, describeSettings(tray.settings).join(" · ")));
    if (answer?.warnings.length) heading.append(element("span", { className: "flag" }, counted(answer.warnings.length, "warning")));
    const retry = problem ? [element("button", { className: "plain", onclick: () => this.#actions.retry(id) }, "Retry")] : [];
    const cells = answer
      ? columns.map((figure) => element("td", {}, written(figure, [answer])))
      : [element("td", { className: problem ? "status failed" : "status", colSpan: columns.length || 1 }, status, ...retry)];
    return element("tr", { onclick: () => this.#actions.select(id) }, heading, ...cells);
  }
}

/** The service writes it, with the code behind `soyops predict --out`. @param {string} model @param {Tray[]} trays */
export async function downloadCsv(model, trays) {
  const images = trays.flatMap((tray) => (tray.answer ? { file: nameOf(tray), row: tray.answer.row } : []));
  const failed = trays.flatMap((tray) => (tray.answer ? [] : { file: nameOf(tray), error: tray.problem ?? "It has not been counted yet." }));
  const response = await request("v1/counts.csv", { method: "POST", json: { images, failed }, signal: AbortSignal.timeout(CSV_LIMIT_MS) });
  const href = URL.createObjectURL(await response.blob());
  const today = new Date().toLocaleDateString("sv"); // Swedish dates are ISO dates
  element("a", { href, download: `${model}-counts-${today}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), CSV_LIMIT_MS);
}
