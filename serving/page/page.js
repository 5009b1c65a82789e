import { $, call, element, notify, onUnlock, svgElement } from "./common.js";

const decimal = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const TOTALS = {
  pods: ["Pods", String],
  seeds: ["Seeds", String],
  seeds_per_pod: ["Seeds per pod", decimal],
  stand_count: ["Stand count", String],
  weeds: ["Weeds", String],
  weed_cover: ["Under weed boxes", (share) => `${decimal(100 * share)}%`],
  square_metres: ["Ground in m²", decimal],
  stand_count_per_square_metre: ["Stand per m²", decimal],
  weeds_per_square_metre: ["Weeds per m²", decimal],
};
let queue = Promise.resolve();
let latest = [];

async function listModels() {
  try {
    const models = await call("v1/models");
    $("model").replaceChildren(...models.map(({ model }) => new Option(model, model)));
    $("question").hidden = !models.length;
    notify(models.length ? "" : "No model is approved yet. Run `soyops models approve NAME:VERSION`, then reload.");
  } catch (error) {
    notify(error.message);
  }
}

function addRow(table, heading, ...values) {
  const row = table.tBodies[0].insertRow();
  row.appendChild(document.createElement("th")).append(...heading);
  for (const value of values) row.insertCell().textContent = value;
}

function show(card, answer, { classes, colours }) {
  const { totals, waived = {}, waived_totals: waivedTotals = [] } = answer;
  const mark = (isWaived) => (isWaived ? [element("span", { className: "waived" }, "waived")] : []);
  const notes = Object.entries(waived).map(([name, reason]) => `The gate waived ${name}, so its count may be far off. The reason: ${reason}`);
  card.querySelector(".warnings").append(...answer.warnings.map(({ message }) => element("p", {}, message)));
  card.querySelector(".waivers").append(...notes.map((note) => element("p", {}, note)));
  const overlay = card.querySelector("svg");
  card.querySelector("img").src = answer.preview;
  overlay.setAttribute("viewBox", `0 0 ${answer.width} ${answer.height}`);
  for (const [name, count] of Object.entries(answer.counts)) {
    const colour = colours[classes.indexOf(name)] ?? "#fff"; // white for a class that only a field knows
    const layer = overlay.appendChild(svgElement("g", { stroke: colour }));
    for (const { score, xyxy: [x, y, right, bottom] } of answer.detections.filter(({ label }) => label === name)) {
      const box = layer.appendChild(svgElement("rect", { x, y, width: right - x, height: bottom - y }));
      box.appendChild(svgElement("title")).textContent = `${name} ${score.toFixed(2)}`;
    }
    const shown = element("input", { type: "checkbox", checked: true });
    shown.onchange = () => layer.toggleAttribute("hidden", !shown.checked);
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = colour;
    const legend = document.createElement("label");
    legend.append(shown, swatch, name, ...mark(Object.hasOwn(waived, name)));
    const density = totals.per_square_metre ? [`${decimal(totals.per_square_metre[name])} / m²`] : [];
    addRow(card.querySelector(".counts"), [legend], count, ...density);
  }
  if (!("pods" in totals)) addRow(card.querySelector(".totals"), ["All objects", ...mark(notes.length)], answer.detections.length);
  for (const [key, [heading, format]] of Object.entries(TOTALS)) {
    if (totals[key] != null) addRow(card.querySelector(".totals"), [heading, ...mark(waivedTotals.includes(key))], format(totals[key]));
  }
  card.querySelector(".status").textContent = `${answer.width} × ${answer.height}, counted by ${answer.model}:${answer.version}`;
  if (answer.review_id) card.querySelector(".status").append(" · ", element("a", { href: `review#photo=${answer.review_id}` }, "Review it"));
  card.querySelector(".answer").hidden = false;
}

async function count(card, file, model, query) {
  const body = new FormData();
  body.append("file", file);
  try {
    const answer = await call(`v1/models/${encodeURIComponent(model)}/detect?${query}`, { method: "POST", body });
    const served = (await call("v1/models")).find((one) => one.model === model);
    show(card, answer, served ?? { classes: [], colours: [] });
  } catch (error) {
    Object.assign(card.querySelector(".status"), { className: "status problem", textContent: error.message });
  }
}

function send(files) {
  if ($("question").hidden || !$("question").reportValidity()) return;
  const model = $("model").value;
  const query = new URLSearchParams({ preview: true, tile: $("tile").checked });
  if ($("ground-width").value) query.set("ground_width", $("ground-width").value);
  if ($("field").value.trim()) query.set("field", $("field").value);
  latest = files.map((file) => {
    const card = $("result").content.firstElementChild.cloneNode(true);
    card.querySelector("h2").textContent = file.name;
    queue = queue.then(() => count(card, file, model, query));
    return { file, card };
  });
  $("results").prepend(...latest.map(({ card }) => card));
}

$("photos").onchange = ({ target }) => {
  send([...target.files]);
  target.value = "";
};
// Figures on the page must match the settings above them.
for (const id of ["model", "ground-width", "tile"]) {
  $(id).onchange = () => {
    if (!$("question").reportValidity()) return;
    for (const { card } of latest) card.remove();
    send(latest.map(({ file }) => file));
  };
}
$("question").onsubmit = (event) => event.preventDefault();
onUnlock(listModels);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  send([...event.dataTransfer.files]);
};
listModels();
