// The review page: which photo is open, and what becomes of it.
import { $, call, element, notify, onUnlock, request } from "./common.js";
import { Editor } from "./editor.js";

const seat = sessionStorage.seat ??= crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0");
const [passed, visited] = [[], []];
let [sheet, classes, added, busy, opened] = [null, [], [], false, "[]"];

const plain = (boxes) => boxes.map(({ label, xyxy }) => ({ label, xyxy }));
const differsFrom = (text) => JSON.stringify(plain(editor.boxes)) !== text;
const isCorrected = () => differsFrom(JSON.stringify(plain(sheet.detections)));
const hasUnsaved = () => sheet && differsFrom(opened);
const mayLeave = () => !hasUnsaved() || confirm("Leave this photo without saving your changes?");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const colourOf = (label) => sheet?.colours[classes.indexOf(label) % sheet.colours.length];

const editor = new Editor($("stage"), {
  colourOf,
  onChange: showTools,
  onNoClass() {
    notify("First add a class.");
    $("new-class-name").focus();
  },
});

function showTools() {
  if (!sheet) return;
  const current = editor.selected?.label ?? editor.label;
  $("classes").replaceChildren(...classes.map((name, place) => {
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = colourOf(name);
    const count = element("b", {}, editor.boxes.filter(({ label }) => label === name).length);
    const parts = [swatch, element("span", { className: "name" }, name), count, ...(place < 9 ? [element("kbd", {}, place + 1)] : [])];
    return element("button", { className: "plain", title: name, ariaPressed: String(name === current), onclick: () => editor.relabel(name) }, ...parts);
  }));
  const enabled = { undo: editor.canUndo, redo: editor.canRedo, delete: editor.selected, accept: sheet.isShown && !isCorrected(), correct: sheet.isShown && isCorrected(), back: visited.length };
  for (const [id, state] of Object.entries(enabled)) $(id).disabled = !state;
  $("accept").firstChild.textContent = sheet.detections.length ? "Accept" : "Accept as empty";
  $("correct").firstChild.textContent = sheet.version === null && !sheet.detections.length ? "Save labels" : "Save correction";
}

function showStanding({ waiting, skipped, reviewed, needed, new: fresh }) {
  const towards = fresh >= needed ? `${counted(fresh, "new review")}: enough to fine-tune` : `${fresh} of ${needed} reviews to the next fine-tuning`;
  $("progress-text").textContent = `${needed === null ? `${reviewed} done` : towards} · ${waiting} waiting${skipped ? ` · ${skipped} too like others` : ""}`;
  Object.assign($("progress"), needed === null ? { max: reviewed + waiting || 1, value: reviewed } : { max: needed || 1, value: fresh });
  $("standing").hidden = false;
}

function showEmpty(text) {
  sheet = null;
  [$("desk").hidden, $("empty").hidden, $("empty-back").hidden] = [true, false, !visited.length];
  $("empty-text").textContent = text;
}

async function open(next) {
  // A photo that cannot be shown can still be skipped or discarded.
  const photo = await request(`v1/reviews/${next.review_id}/photo`).then((response) => response.blob(), (error) => notify(error.message));
  URL.revokeObjectURL($("photo").src);
  sheet = { ...next, isShown: Boolean(photo) };
  const { review } = sheet;
  const boxes = review?.decision === "correct" ? review.detections : sheet.detections;
  classes = [...new Set([...sheet.classes, ...added])];
  if (!classes.includes(editor.label)) editor.label = classes[0] ?? "";
  [$("desk").hidden, $("empty").hidden, opened] = [false, true, JSON.stringify(plain(boxes))];
  $("file").textContent = $("file").title = sheet.file;
  const verdict = review && review.decision !== "reopen" && `${review.decision}ed${review.reviewer ? ` by ${review.reviewer}` : ""}`;
  const facts = [`${sheet.width} × ${sheet.height}`, sheet.version && `version ${sheet.version}`, verdict || sheet.reasons.join(", ")];
  $("why").textContent = facts.filter(Boolean).join(" · ");
  editor.open(photo ? URL.createObjectURL(photo) : "data:,", [sheet.width, sheet.height], boxes);
  await $("photo").decode().catch(() => {});
}

// One thing at a time, so that a key that is pressed twice never decides a photo that nobody has seen.
const alone = (work) => async (...values) => {
  if (busy) return;
  busy = true;
  $("stage").classList.add("busy");
  notify("");
  await work(...values).catch((error) => notify(error.message));
  $("stage").classList.remove("busy");
  busy = false;
};

async function advance() {
  const turn = await call(`v1/queues/${$("queue").value}/next`, { method: "POST", json: { seat, passed } });
  showStanding(turn.queue);
  if (turn.sheet) return open(turn.sheet);
  const then = turn.queue.field === null ? "Stop the command with Ctrl-C, then train with `soyops run`." : "New photos join when they are sent with this field's name.";
  showEmpty(passed.length ? `Only the ${counted(passed.length, "photo")} that you skipped are left.` : `Nothing is waiting. ${then}`);
}

async function decide(decision, revision = sheet.review?.revision ?? 0) {
  const path = `v1/reviews/${sheet.review_id}`;
  const json = { decision, revision, reviewer: $("reviewer").value, detections: decision === "correct" ? plain(editor.boxes) : null };
  try {
    sheet.review = await call(path, { method: "PUT", json });
  } catch (error) {
    if (error.status !== 409) throw error;
    const theirs = await call(path);
    const choice = await ask(theirs.review);
    if (choice === "replace") return decide(decision, theirs.review.revision);
    if (choice === "look") return open(theirs);
    if (choice !== "keep") return;
  }
  opened = JSON.stringify(plain(editor.boxes));
  await leave();
}

function ask({ reviewer, decision, detections, time }) {
  const boxes = detections.length ? ` with ${detections.length} boxes` : "";
  $("conflict-text").textContent = `${reviewer || "Someone"} ${decision}ed it${boxes} at ${new Date(time).toLocaleTimeString()}. Yours is not saved.`;
  $("conflict").returnValue = "";
  $("conflict").showModal();
  return new Promise((resolve) => ($("conflict").onclose = () => resolve($("conflict").returnValue)));
}

async function leave() {
  visited.push(sheet.review_id);
  await advance();
}

const start = alone(async () => {
  const queues = await call("v1/queues");
  const wanted = new URLSearchParams(location.hash.slice(1));
  const names = new Set(queues.map(({ model }) => model));
  const title = ({ model, field }) => (field === null ? model : names.size > 1 ? `${field} (${model})` : field);
  $("queue").replaceChildren(...queues.map((one) => new Option(title(one), one.queue)));
  $("queue").hidden = !queues.length;
  if (!queues.length) return showEmpty("No field has photos yet. Send some with a field's name, from the first page or with ?field=NAME.");
  const asked = queues.find(({ queue }) => (wanted.get("photo") ?? wanted.get("queue"))?.startsWith(queue));
  const chosen = asked ?? queues.find(({ waiting }) => waiting) ?? queues[0];
  $("queue").value = $("queue").dataset.open = chosen.queue;
  history.replaceState(null, "", `#queue=${chosen.queue}`);
  passed.length = 0;
  showStanding(chosen);
  await (wanted.has("photo") ? open(await call(`v1/reviews/${encodeURIComponent(wanted.get("photo"))}`)) : advance());
});

const back = alone(async () => visited.length && mayLeave() && open(await call(`v1/reviews/${visited.pop()}`)));
const actions = {
  accept: alone(() => decide("accept")),
  correct: alone(() => decide("correct")),
  discard: alone(() => decide("discard")),
  skip: alone(async () => mayLeave() && passed.push(sheet.review_id) && leave()),
  back,
  "empty-back": back,
  again: start,
  undo: () => editor.undo(),
  redo: () => editor.redo(),
  delete: () => editor.remove(),
  "zoom-in": () => editor.zoom(1.5),
  "zoom-out": () => editor.zoom(1 / 1.5),
  fit: () => editor.fit(),
  help: () => $("keys").showModal(),
};
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;

const arrow = (across, down) => (event) => editor.nudge(across, down, event.shiftKey);
const once = (action) => (event) => event.repeat || action();
const keys = {
  enter: once(() => $(isCorrected() ? "correct" : "accept").click()),
  x: once(actions.discard), s: once(actions.skip), p: once(back),
  delete: actions.delete, backspace: actions.delete,
  "+": actions["zoom-in"], "=": actions["zoom-in"], "-": actions["zoom-out"], 0: actions.fit, "?": actions.help,
  "]": () => editor.step(1), "[": () => editor.step(-1), escape: () => editor.select(null),
  b: () => editor.addInMiddle(),
  c: () => classes.length && editor.relabel(classes[(classes.indexOf(editor.selected?.label ?? editor.label) + 1) % classes.length]),
  n: () => $("new-class-name").focus(),
  h: () => $("overlay").classList.add("bare"),
  " ": () => (editor.panning = true),
  arrowleft: arrow(-1, 0), arrowright: arrow(1, 0), arrowup: arrow(0, -1), arrowdown: arrow(0, 1),
};

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const hasOwnUse = event.target.matches("input, select") || (event.target.matches("button, a") && ["enter", " "].includes(key));
  if (key === "escape" && event.target.matches("input")) event.target.blur();
  if (!sheet || busy || editor.isDragging || hasOwnUse || document.querySelector("dialog[open]")) return;
  const shortcuts = { z: event.shiftKey ? actions.redo : actions.undo, y: actions.redo };
  const relabel = classes[key - 1] && (() => editor.relabel(classes[key - 1]));
  const action = (event.ctrlKey || event.metaKey) && !event.altKey ? shortcuts[key] : (keys[key] ?? relabel);
  if (!action) return;
  event.preventDefault();
  action(event);
};
document.onkeyup = window.onblur = ({ key }) => {
  if (key === " " || !key) editor.panning = false;
  if (key?.toLowerCase() === "h" || !key) $("overlay").classList.remove("bare");
};
// After a click, Enter must decide the photo and not press that button again.
document.addEventListener("click", ({ detail, target }) => detail && target.closest("button")?.blur());

$("new-class").onsubmit = (event) => {
  event.preventDefault();
  const typed = $("new-class-name").value.normalize("NFC").trim().replace(/\s+/g, " ");
  const name = classes.find((known) => known.toLowerCase() === typed.toLowerCase()) ?? typed;
  if (!name) return;
  added = [...new Set([...added, name])];
  classes = [...new Set([...classes, name])];
  $("new-class-name").value = "";
  $("new-class-name").blur();
  notify("");
  editor.relabel(name);
};
$("queue").onchange = ({ target }) => {
  if (busy || !mayLeave()) return void (target.value = target.dataset.open);
  history.replaceState(null, "", `#queue=${target.value}`);
  [visited.length, added] = [0, []];
  target.blur();
  start();
};
$("reviewer").value = localStorage.reviewer ?? "";
$("reviewer").onchange = ({ target }) => {
  localStorage.reviewer = target.value;
  target.blur();
};
window.onbeforeunload = (event) => (hasUnsaved() ? event.preventDefault() : undefined);
onUnlock(start);
start();
