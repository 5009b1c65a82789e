// The review page: connects its buttons, keys and address to its state.
import { $, counted, onUnlock } from "./common.js";
import { ReviewState } from "./review-state.js";
import { ReviewView } from "./review-view.js";

/** @import { BoxList } from "./boxes.js" */

const state = new ReviewState(() => {
  view.draw();
  if (state.queue && !state.isBusy) showAddress();
});
const view = new ReviewView(state);
const [{ editor }, { clicks }] = [view, state];

/** Going into or out of the gallery is a step that the browser's Back undoes. */
function showAddress() {
  const [now, next] = [location.hash, `#${state.address}`];
  if (now === next) return;
  if (now.startsWith("#gallery") === next.startsWith("#gallery")) history.replaceState(null, "", next);
  else history.pushState(null, "", next);
}

/** Afterwards the selected box is in view. @param {(list: BoxList) => void} edit */
const withBoxes = (edit) => () => {
  if (state.photo) edit(state.photo.list);
  editor.revealSelected();
};

/** By their buttons' ids. */
const actions = {
  save: () => state.save(),
  discard: () => state.discard(),
  skip: () => state.skip(),
  back: () => state.previous(),
  "empty-back": () => state.previous(),
  again: () => (state.queue ? state.lookAgain() : state.go("")),
  retry: () => state.resume(),
  switch: () => (state.gallery ? state.go(`queue=${state.queue?.queue}`) : state.showGallery(state.cameFrom ?? new URLSearchParams())),
  "open-unsaved": () => state.open(state.unsaved[0]),
  "restore-mine": () => state.endSetAside(true),
  "delete-mine": () => state.endSetAside(false),
  undo: withBoxes((list) => (clicks.cancel() ? view.draw() : list.undo())),
  redo: withBoxes((list) => list.redo()),
  delete: withBoxes((list) => list.removeSelected()),
  reset: () => state.photo?.resetToModel(),
  "zoom-in": () => editor.zoom(1.5),
  "zoom-out": () => editor.zoom(1 / 1.5),
  fit: () => editor.fit(),
  "tool-click": () => clicks.choose("click"),
  "tool-refine": () => clicks.canRefine && clicks.choose(clicks.tool === "refine" ? "click" : "refine"),
  "tool-box": () => clicks.choose("box"),
  "tool-outline": () => clicks.choose("outline"),
  similar: () => clicks.findSimilar(),
  help: () => $("keys", HTMLDialogElement).showModal(),
};
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;

function chooseNextClass() {
  const { classes } = state.classList;
  const current = classes.indexOf(state.photo?.list.selected?.label ?? state.label);
  if (classes.length) state.chooseClass(classes[(current + 1) % classes.length]);
}

/** @param {number} number */
function chooseClassNumber(number) {
  const { classes, numbers } = state.classList;
  if (numbers.includes(number)) state.chooseClass(classes[numbers.indexOf(number)]);
}

/** @typedef {Record<string, ((event: KeyboardEvent) => unknown) | undefined>} Keys */

/** These act once, however long they are held. @type {Keys} */
const leavingKeys = { enter: actions.save, x: actions.discard, s: actions.skip, p: actions.back, g: actions.switch };
/** @param {number[]} direction */
const arrow = (direction) => (/** @type {KeyboardEvent} */ event) => editor.nudge(direction, event.shiftKey);
/** @type {Keys} */
const keys = {
  ...leavingKeys,
  ...Object.fromEntries([..."123456789"].map((digit) => [digit, () => chooseClassNumber(Number(digit))])),
  delete: actions.delete, backspace: actions.delete,
  "+": actions["zoom-in"], "=": actions["zoom-in"], "-": actions["zoom-out"], 0: actions.fit, "?": actions.help,
  "]": withBoxes((list) => list.step(1)), "[": withBoxes((list) => list.step(-1)),
  escape: withBoxes((list) => (clicks.cancel() ? view.draw() : list.select(null))),
  b: () => editor.addInMiddle(),
  q: actions["tool-click"], r: actions["tool-refine"], w: actions["tool-box"], o: actions["tool-outline"], f: actions.similar,
  c: chooseNextClass,
  n: () => $("new-class-name").focus(),
  h: () => $("stage").classList.add("bare"),
  " ": () => (editor.panning = true),
  arrowleft: arrow([-1, 0]), arrowright: arrow([1, 0]), arrowup: arrow([0, -1]), arrowdown: arrow([0, 1]),
};
/** @type {Keys} */
const controlKeys = { z: ({ shiftKey }) => (shiftKey ? actions.redo() : actions.undo()), y: actions.redo };

document.onkeydown = (event) => {
  const [key, { target }] = [event.key?.toLowerCase(), event];
  if (!(target instanceof HTMLElement)) return;
  // A held Enter would also press the focused button again and again.
  if (event.repeat && key in leavingKeys && (key === "enter" || !target.matches("input"))) return event.preventDefault();
  if (key === "escape" && target.matches("input")) target.blur();
  const hasOwnUse = target.matches("input, select") || (target.matches("button, a") && ["enter", " "].includes(key));
  if (!state.photo || state.isBusy || editor.isDragging || hasOwnUse || document.querySelector("dialog[open]")) return;
  const action = ((event.ctrlKey || event.metaKey) && !event.altKey ? controlKeys : keys)[key];
  if (!action) return;
  event.preventDefault();
  action(event);
};

/** @param {string} [key] Without one, all held keys are let go. */
function release(key) {
  if (key === " " || !key) editor.panning = false;
  if (key?.toLowerCase() === "h" || !key) $("stage").classList.remove("bare");
}
document.onkeyup = ({ key }) => release(key);
window.onblur = () => release();
// After a click, Enter must decide the photo and not press that button again.
document.addEventListener("click", ({ detail, target }) => detail && target instanceof Element && target.closest("button")?.blur());

/** @param {string} name */
function askToRemoveClass(name) {
  const count = state.photo?.list.boxes.filter(({ label }) => label === name).length;
  if (!count) return void state.removeClass(name, "");
  const [dialog, replacement] = [$("removal", HTMLDialogElement), $("replacement", HTMLSelectElement)];
  $("removal-title").textContent = `Remove the class “${name}”`;
  $("removal-text").textContent = `Class to use instead, for ${counted(count, "box", "boxes")} on this photo:`;
  const others = state.classList.classes.filter((other) => other !== name);
  replacement.replaceChildren(...others.map((other) => new Option(other, other)), new Option("none: delete the boxes", ""));
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "remove" && state.removeClass(name, replacement.value);
  dialog.showModal();
}

$("classes").onclick = ({ target }) => {
  const button = target instanceof Element && target.closest("button");
  if (button && button.matches(".remove")) askToRemoveClass(button.value);
  else if (button) state.chooseClass(button.value);
};
$("new-class").onsubmit = async (event) => {
  event.preventDefault();
  const input = $("new-class-name", HTMLInputElement);
  input.blur();
  if (input.value.trim() && (await state.addClass(input.value))) input.value = "";
};
$("conflict").onclose = () => state.resolveConflict($("conflict", HTMLDialogElement).returnValue);

const [queueSelect, reviewerInput] = [$("queue", HTMLSelectElement), $("reviewer", HTMLInputElement)];
queueSelect.onchange = () => {
  queueSelect.blur();
  state.go(`${state.gallery ? "gallery" : "queue"}=${queueSelect.value}`);
};
reviewerInput.value = state.reviewer;
reviewerInput.oninput = () => state.setReviewer(reviewerInput.value);
reviewerInput.onchange = () => reviewerInput.blur();

onUnlock(() => {
  $("key").blur();
  state.resume();
});
window.onhashchange = () => state.go(location.hash.slice(1));
state.go(location.hash.slice(1));
