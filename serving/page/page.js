// The counting page. What a person does changes the list of trays, and the page is drawn from that list.
import { Card } from "./card.js";
import { $, counted, notify, onUnlock, ServiceError } from "./common.js";
import { Sender } from "./sender.js";
import { checkedSettings, offerModels, restoreSettings } from "./settings.js";
import { arrange, downloadCsv, Table } from "./table.js";
import { isWaiting, nameOf, TrayList } from "./trays.js";

/** @import { Tray } from "./trays.js" */

const MAX_MEGABYTES = 50; // the service's limit, which it would only tell after the whole upload
const list = new TrayList();
const sender = new Sender(list);
const card = new Card(list);
/** @type {Map<string, Table>} */
const tables = new Map();
let selectedId = 0;

/** @param {Tray} tray */
function statusOf(tray) {
  if (!isWaiting(tray)) return tray.problem ? "Not counted" : "";
  const upload = sender.uploads.get(tray.id);
  if (!upload) return "Waiting";
  return upload.share < 1 ? `Sending… ${Math.floor(100 * upload.share)}%` : "Counting…";
}

/** @param {number} waiting */
function describeConnection(waiting) {
  const { obstacle } = sender;
  if (!obstacle) return "";
  const cause = obstacle.status ? obstacle.message : "The service cannot be reached.";
  return waiting ? `${cause} ${counted(waiting, "photo")} will be sent as soon as possible.` : cause;
}

/** @param {string} model */
function tableOf(model) {
  const table = tables.get(model) ?? new Table(model, { select, retry: (id) => sender.retry(id), download: () => download(model) });
  tables.set(model, table);
  return table;
}

function draw() {
  const { all: trays, removed } = list;
  offerModels(sender.models);
  const connection = describeConnection(trays.filter(isWaiting).length);
  Object.assign($("connection"), { textContent: connection, hidden: !connection });
  $("removed-name").textContent = removed ? `Removed ${nameOf(removed)}.` : "";
  $("removed").hidden = !removed;
  $("trays").hidden = !trays.length;

  const selected = trays.find(({ id }) => id === selectedId) ?? trays.at(-1);
  if (!selected) return;
  selectedId = selected.id;
  card.draw(selected, statusOf(selected));
  const byModel = [...Map.groupBy(trays, ({ settings }) => settings.model)];
  for (const [model, own] of byModel) tableOf(model).draw(own, selected, statusOf);
  arrange($("tables"), byModel.map(([model]) => tableOf(model).element));
}

/** @param {number} id */
function select(id) {
  selectedId = id;
  draw();
  $("tray-name").scrollIntoView({ block: "nearest" });
}

/** @param {File[]} files */
async function addPhotos(files) {
  const settings = !$("settings").hidden && checkedSettings();
  if (!settings) return;
  const [tooLarge, taken] = [true, false].map((isOver) => files.filter(({ size }) => size > MAX_MEGABYTES * 1e6 === isOver));
  notify(tooLarge.map(({ name }) => `${name} is over ${MAX_MEGABYTES} MB. Count it with \`soyops predict\`.`).join(" "));
  navigator.storage?.persist();
  if (taken.length) select(await list.add(taken, settings));
}

/** @param {string} model */
async function download(model) {
  notify("");
  await list.load();
  await downloadCsv(model, list.all.filter(({ settings }) => settings.model === model));
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof ServiceError) return error.message;
  if (error instanceof Error && error.name === "QuotaExceededError") return "This browser has no room for these photos. Add fewer at once, or download the CSV and start a new list.";
  return `The last change was not made. Reload the page, and try again. The browser says: ${error}`;
}

const photos = $("photos", HTMLInputElement);
// Before the camera opens, since a photo that it takes is stored nowhere else.
photos.onclick = (event) => checkedSettings() || event.preventDefault();
photos.onchange = () => {
  addPhotos([...photos.files ?? []]);
  photos.value = "";
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  addPhotos([...event.dataTransfer?.files ?? []]);
};

$("tray-name").oninput = () => list.update(selectedId, { name: $("tray-name", HTMLInputElement).value });
// The second click of a double one would remove the tray that has taken this one's place.
$("remove").onclick = ({ detail }) => detail < 2 && list.remove(selectedId);
$("undo").onclick = async () => {
  const { removed } = list;
  if (!removed) return;
  await list.update(removed.id, { isRemoved: false });
  select(removed.id);
};
$("retry").onclick = () => sender.retry(selectedId);
$("resend").onclick = () => {
  const settings = checkedSettings();
  if (settings) sender.retry(selectedId, { settings });
};
$("clear").onclick = () => confirm(`Delete the list of ${counted(list.all.length, "tray")}? Download the CSV first if you need it.`) && list.clear();

onUnlock(() => {
  notify("");
  sender.connect();
});
addEventListener("unhandledrejection", ({ reason }) => {
  notify(explain(reason));
  $("notice").scrollIntoView({ block: "nearest" });
});
// Also on the way back from another page, when the browser may have kept this one frozen.
addEventListener("pageshow", () => list.load());
sender.addEventListener("change", draw);
restoreSettings();
sender.connect();
