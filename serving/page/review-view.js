// Draws the review page from its state. Nothing is ever read back from here.
import { $, counted, element, notify } from "./common.js";
import { areDraftsDurable } from "./drafts.js";
import { Editor } from "./editor.js";
import { GalleryView } from "./gallery.js";
import { describeReview } from "./review-text.js";

/** @import { OpenPhoto } from "./open-photo.js" */
/** @import { Queue } from "./review-api.js" */
/** @import { ReviewState } from "./review-state.js" */

const UNLISTED_COLOUR = "#9a9a9a"; // of a draft's class that has since been removed

/** @param {string} id */
const button = (id) => $(id, HTMLButtonElement);

export class ReviewView {
  #state;
  #gallery;
  /** What each list was last built from. Building it again would take the focus from it. @type {Map<string, string>} */
  #builtFrom = new Map();

  /** @param {ReviewState} state */
  constructor(state) {
    this.#state = state;
    this.#gallery = new GalleryView(state);
    this.editor = new Editor({
      colourOf: (label) => state.classList.colours[state.classList.classes.indexOf(label)] ?? UNLISTED_COLOUR,
      labelForNewBox() {
        if (!state.label) {
          state.complain("First add a class.");
          $("new-class-name").focus();
        }
        return state.label;
      },
    }, state.clicks);
  }

  draw() {
    const { queues, queue, photo, gallery, isBusy } = this.#state;
    document.body.ariaBusy = String(isBusy);
    $("reviewing").hidden = !photo;
    $("gallery").hidden = !gallery;
    $("empty").hidden = !queues || Boolean(photo ?? gallery);
    this.#drawMessages();
    this.#drawConflict();
    this.#gallery.draw();
    if (queue) this.#drawHeader(queue);
    if (photo) this.#drawPhoto(photo);
    else this.#drawEmpty();
  }

  #drawMessages() {
    const { problem, unsaved, photo, gallery } = this.#state;
    notify(problem?.message ?? (areDraftsDurable() ? "" : "This browser has no room for your changes. Save them before you close the tab."));
    $("retry").hidden = !problem?.retry || !$("unlock").hidden;
    $("unsaved").hidden = !unsaved.length || Boolean(gallery);
    $("unsaved-text").textContent = `Unsaved changes in ${counted(unsaved.length, photo ? "other photo" : "photo")}.`;
    $("set-aside").hidden = !photo?.draft.setAside;
    $("set-aside-text").textContent = `Your own version, with ${counted(photo?.draft.setAside?.length ?? 0, "box", "boxes")}, is set aside.`;
  }

  /** @param {Queue} queue */
  #drawHeader(queue) {
    const queues = this.#state.queues ?? [];
    const hasSeveralModels = new Set(queues.map(({ model }) => model)).size > 1;
    const options = queues.map(({ queue: key, model, field }) => [field === null ? model : hasSeveralModels ? `${field} (${model})` : field, key]);
    this.#fill("queue", options, () => options.map(([title, key]) => new Option(title, key)));
    if (!this.#state.isBusy) $("queue", HTMLSelectElement).value = queue.queue;
    for (const id of ["queue", "counts", "switch"]) $(id).hidden = false;
    $("switch").textContent = this.#state.gallery ? "Review" : "Gallery";

    const { waiting, skipped, reviewed, needed, new: fresh } = queue;
    const done = needed === null ? `${reviewed} done`
      : fresh >= needed ? `${counted(fresh, "new review")}: enough to fine-tune` : `${fresh} of ${needed} reviews to the next fine-tuning`;
    $("progress-text").textContent = `${done} · ${waiting} waiting${skipped ? ` · ${skipped} left out` : ""}`;
    Object.assign($("progress"), needed === null ? { max: reviewed + waiting || 1, value: reviewed } : { max: needed || 1, value: fresh });
  }

  /** @param {OpenPhoto} photo */
  #drawPhoto(photo) {
    const { details: { file, width, height, version, review, reasons, detections }, list, draft, isCorrected } = photo;
    const { history, canDecide, cameFrom, isBusy, clicks } = this.#state;
    this.editor.draw(list, photo.image, photo.details.hints);
    $("file").textContent = $("file").title = file;
    const isReviewed = review && review.decision !== "reopen";
    const facts = [draft.boxes && "unsaved changes", isReviewed ? describeReview(review) : reasons.join(", "), `${width} × ${height}`, version && `version ${version}`];
    $("why").textContent = $("why").title = facts.filter(Boolean).join(" · ");
    this.#drawClasses(photo);
    this.#drawTools();

    const enabled = { undo: list.canUndo || clicks.tasks.length, redo: list.canRedo, delete: list.selected, reset: isCorrected, back: history.before(photo.id), save: photo.isShown };
    for (const [id, isEnabled] of Object.entries(enabled)) button(id).disabled = !isEnabled;
    $("modes").inert = $("tools").inert = $("labels").inert = isBusy;
    // Not `disabled`, because the state has to hear of a tap that comes too soon.
    for (const id of ["save", "discard"]) button(id).ariaDisabled = String(!canDecide);
    const correction = version === null && !detections.length ? "Save labels" : "Save correction";
    $("save-text").textContent = isCorrected ? correction : detections.length ? "Accept" : "Accept as empty";
    $("skip-text").textContent = cameFrom ? "Close" : history.after(photo.id) || isReviewed ? "Next" : "Skip";
  }

  /** @param {OpenPhoto} photo */
  #drawClasses({ list }) {
    const { classes, numbers, colours, removable } = this.#state.classList;
    const boxesOf = Map.groupBy(list.boxes, ({ label }) => label);
    const names = [...new Set([...classes, ...boxesOf.keys()])];
    this.#fill("classes", [names, numbers, removable], () => names.map((name, place) => {
      const swatch = element("span", { className: "swatch" });
      swatch.style.background = colours[place] ?? UNLISTED_COLOUR;
      const key = numbers[place] <= 9 ? [element("kbd", {}, numbers[place])] : [];
      const choose = element("button", { className: "plain choose", value: name, title: name }, swatch, element("span", { className: "name" }, name), element("b"), ...key);
      const remove = element("button", { className: "plain remove", value: name, title: "Remove this class", ariaLabel: `Remove the class ${name}` }, "×");
      return element("div", {}, choose, ...(removable.includes(name) ? [remove] : []));
    }));
    const current = list.selected?.label ?? this.#state.label;
    for (const [place, choose] of $("classes").querySelectorAll(".choose").entries()) {
      const isCurrent = names[place] === current;
      if (isCurrent && choose.ariaPressed !== "true") choose.scrollIntoView({ block: "nearest" });
      choose.ariaPressed = String(isCurrent);
      choose.querySelector("b")?.replaceChildren(`${boxesOf.get(names[place])?.length ?? 0}`);
    }
  }

  #drawTools() {
    const { tool, isAvailable, canRefine, canFindSimilar, offersSimilar, status } = this.#state.clicks;
    for (const name of ["click", "refine", "box", "outline"]) button(`tool-${name}`).ariaPressed = String(name === tool);
    for (const id of ["tool-click", "tool-refine", "similar"]) $(id).hidden = !isAvailable;
    button("tool-refine").disabled = !canRefine;
    button("similar").disabled = !canFindSimilar;
    $("similar").classList.toggle("plain", !offersSimilar);
    if ($("status").textContent !== status) $("status").textContent = status;
  }

  #drawEmpty() {
    const { queue, passed, history } = this.#state;
    const then = queue?.field === null ? "Stop the command with Ctrl-C, then train with `soyops run`." : "New photos join when they are sent with this field's name.";
    $("empty-text").textContent = !queue ? "No field has photos yet. Send some with a field's name, from the first page or with ?field=NAME."
      : !queue.waiting ? `Nothing is waiting. ${then}`
        : `${counted(queue.waiting, "photo is", "photos are")} still waiting, but ${passed.size ? "skipped by you or " : ""}open in another tab. The gallery opens any photo.`;
    $("empty-back").hidden = !history.before();
  }

  #drawConflict() {
    const { conflict, reviewer } = this.#state;
    const dialog = $("conflict", HTMLDialogElement);
    if (!conflict || dialog.open) return;
    const { theirs } = conflict;
    const isOwnName = theirs.reviewer && theirs.reviewer === reviewer.trim();
    $("conflict-title").textContent = isOwnName ? "This photo was saved under your name in another tab or on another device" : "Someone else reviewed this photo";
    const boxes = theirs.detections.length ? ` with ${counted(theirs.detections.length, "box", "boxes")}` : "";
    $("conflict-text").textContent = `It was ${describeReview(theirs)}${boxes}, at ${new Date(theirs.time).toLocaleString()}. Your changes stay in this browser until you save or delete them.`;
    dialog.returnValue = "";
    dialog.showModal();
  }

  /** @param {string} id @param {unknown} source @param {() => Node[]} build */
  #fill(id, source, build) {
    const text = JSON.stringify(source);
    if (this.#builtFrom.get(id) !== text) $(id).replaceChildren(...build());
    this.#builtFrom.set(id, text);
  }
}
