// The editor's tool, and one click per object: it asks the server's SAM for outlines, one at a time and in the order of the clicks.
import { extentOf, holds } from "./outlines.js";
import { askSam, failedWith } from "./review-api.js";

/** @import { Box, BoxList } from "./boxes.js" */
/** @import { OpenPhoto } from "./open-photo.js" */
/** @import { Prompt, SamAnswer } from "./review-api.js" */
/** @typedef {"box" | "click" | "refine" | "outline"} Tool */
/** @typedef {{mark?: number[], doing?: string, run: (list: BoxList, ask: (route: string, json: object) => Promise<Box[]>) => Promise<unknown>}} Task */

const MAX_CLICKS = 50;
const REMARK_MS = 5000; // and no longer, since it hides a part of the photo
const HINTS = { box: "", click: "", refine: "Pick a part to add, or a part to cut.", outline: "Redraw a stretch of an outline, or draw a loop." };

/** @param {Box} box */
const bare = ({ label, xyxy }) => ({ label, xyxy });

export class Clicks {
  isAvailable = false;
  /** Whether SAM has read the part of the photo that is in view. */
  isReady = false;
  /** The first is under way. @type {Task[]} */
  tasks = [];
  #chosen = /** @type {Tool} */ (sessionStorage.getItem("tool") === "box" ? "box" : "click");
  /** @type {OpenPhoto | null} */
  #photo = null;
  #view = [0, 0, 1, 1];
  /** How many more objects this photo needs before similar ones can be found. */
  #examplesNeeded = Infinity;
  #hasSearched = false;
  /** What came of the last click, if that is not plain to see. */
  #remark = "";
  #remarkTimer = 0;
  /** SAM could not be loaded. That is said once, and a reload tries again. */
  #isBroken = false;
  /** What each outline was made from, so that a further click adds to it. @type {WeakMap<object, Prompt>} */
  #prompts = new WeakMap();
  #preparation = new AbortController();
  #work = new AbortController();
  #onChange;
  #onFailure;

  /** @param {() => void} onChange @param {(message: string) => void} onFailure */
  constructor(onChange, onFailure) {
    this.#onChange = onChange;
    this.#onFailure = onFailure;
  }

  /** @returns {Tool} */
  get tool() { return this.isAvailable || this.#chosen === "outline" ? this.#chosen : "box"; }
  get canFindSimilar() { return this.isAvailable && (this.#photo?.list.boxes.length ?? 0) >= this.#examplesNeeded; }
  get offersSimilar() { return this.canFindSimilar && !this.#hasSearched && !this.#photo?.details.detections.length && !this.#photo?.details.review; }
  get canRefine() { return this.isAvailable && Boolean(this.#photo?.list.selected ?? this.#newest); }

  /** One line on what SAM is doing, or has done. */
  get status() {
    const isReading = !this.isReady && (this.tool === "click" || this.tool === "refine" || this.tasks.length > 0);
    return isReading ? "Reading the photo. You can click already." : this.tasks[0]?.doing ?? this.#remark;
  }

  /** The last object, if a click or a rough box made it. */
  get #newest() {
    const last = this.#photo?.list.boxes.at(-1);
    return last?.outline && this.#prompts.has(last.outline) ? last : undefined;
  }

  /** @param {Tool} tool */
  choose(tool) {
    if (tool === "box") this.cancel();
    if (this.isAvailable && (tool === "box" || tool === "click")) sessionStorage.setItem("tool", tool);
    this.#chosen = tool;
    this.say(HINTS[this.tool]);
  }

  /** @param {OpenPhoto | null} photo @param {boolean} mayHaveSam Only `soyops label` can. */
  open(photo, mayHaveSam) {
    this.cancel();
    this.#preparation.abort();
    [this.#photo, this.#hasSearched, this.#examplesNeeded] = [mayHaveSam && !this.#isBroken && photo?.isShown ? photo : null, false, Infinity];
    if (this.#chosen === "refine") this.#chosen = "click";
    if (this.#photo) this.look([0, 0, ...this.#photo.list.size]);
    else if (photo) this.isAvailable = false;
  }

  /** Has SAM read this part of the photo, so that a click on it is answered at once. @param {number[]} view */
  async look(view) {
    const photo = this.#photo;
    this.#view = view;
    this.#preparation.abort();
    if (!photo) return;
    const { signal } = (this.#preparation = new AbortController());
    try {
      for (let waits = false; ; waits = true) {
        const answer = await askSam(photo.id, "embedding", { view, waits }, signal);
        [this.isAvailable, this.isReady, this.#examplesNeeded] = [true, answer.ready, answer.examples_needed];
        this.#onChange();
        if (answer.ready) return;
      }
    } catch (error) {
      if (signal.aborted || failedWith(error, 0, 401)) return; // a click will say what is wrong
      [this.isAvailable, this.#photo, this.#isBroken] = [false, null, !failedWith(error, 404)];
      this.cancel();
      if (this.#isBroken) this.#fail(error);
      else this.#onChange();
    }
  }

  /** @param {number[]} point @param {string} label */
  click(point, label) {
    this.#start({ mark: point, run: async (list, ask) => {
      if (list.boxes.some((box) => holds(box, point))) return; // as after a double click
      const found = await this.#outline(ask, list, { clicks: [{ xy: point, inside: true }] }, label);
      if (found) list.exchange(undefined, [found]);
    } });
  }

  /** Cuts the place from the object, or adds it. @param {number[]} point */
  refine(point) {
    const selected = this.#photo?.list.selected;
    if (this.#chosen === "refine") this.#chosen = "click";
    this.#start({ mark: point, run: async (list, ask) => {
      const old = selected && list.boxes.includes(selected) ? selected : list.selected ?? this.#newest;
      if (!old) return this.say("Select the object to refine first.");
      const before = (old.outline && this.#prompts.get(old.outline)) ?? { clicks: [], box: old.xyxy };
      const inside = !old.outline?.length || !holds(old, point);
      const box = before.box && inside ? extentOf([before.box.slice(0, 2), before.box.slice(2), point]) : before.box;
      const clicks = [...before.clicks.slice(0, MAX_CLICKS - 1), { xy: point, inside }];
      const found = await this.#outline(ask, list, { clicks, box }, old.label);
      if (found) list.exchange(old, [found]);
    } });
  }

  /** The box is on the photo already, so it stays if no answer comes, and Undo goes back to it. @param {Box} rough */
  tighten(rough) {
    this.#start({ run: async (list, ask) => {
      const earlier = list.boxes[list.boxes.indexOf(rough) - 1];
      const found = await this.#outline(ask, list, { clicks: [], box: rough.xyxy }, rough.label);
      if (!found || !list.boxes.includes(rough)) return;
      const [click] = (earlier?.outline && this.#prompts.get(earlier.outline))?.clicks ?? [];
      if (click?.inside && holds(found, click.xy)) list.exchange(earlier, []); // the box corrects that click
      list.exchange(rough, [found]);
    } });
  }

  findSimilar() {
    if (!this.canFindSimilar) return;
    this.#hasSearched = true;
    this.#start({ doing: "Looking for similar objects…", run: async (list, ask) => {
      const found = await ask("similar", { labelled: list.boxes });
      list.exchange(undefined, found);
      this.say(found.length ? `Found ${found.length}. Check them, or undo.` : "Found no more. Click some others, and try again.");
    } });
  }

  /** @param {string} remark */
  say(remark) {
    this.#remark = remark;
    clearTimeout(this.#remarkTimer);
    if (remark) this.#remarkTimer = setTimeout(() => this.say(""), REMARK_MS);
    this.#onChange();
  }

  /** Forgets the clicks that have no answer yet. @returns {boolean} Whether there were any. */
  cancel() {
    const wasBusy = this.tasks.length > 0;
    this.#work.abort();
    [this.tasks, this.#remark, this.#work] = [[], "", new AbortController()];
    return wasBusy;
  }

  /** @param {Parameters<Task["run"]>[1]} ask @param {BoxList} list @param {Prompt} prompt @param {string} label @returns {Promise<Box | undefined>} */
  async #outline(ask, list, prompt, label) {
    const [found] = await ask("outline", { prompt, label, labelled: list.boxes.map(bare) });
    if (found?.outline) this.#prompts.set(found.outline, prompt);
    else this.say("No object was found there.");
    return found;
  }

  /** @param {Task} task */
  async #start(task) {
    const [photo, { tasks }, { signal }] = [this.#photo, this, this.#work];
    if (!photo) return;
    /** @param {string} route @param {object} json */
    const ask = async (route, json) => {
      /** @type {SamAnswer} */
      let answer;
      do answer = await askSam(photo.id, route, { ...json, view: this.#view, waits: true }, signal);
      while (!answer.ready);
      signal.throwIfAborted();
      this.isReady = true;
      return answer.objects;
    };
    const isFirst = tasks.push(task) === 1;
    this.#onChange();
    while (isFirst && tasks.length && !signal.aborted) {
      this.#remark = "";
      try {
        await tasks[0].run(photo.list, ask);
      } catch (error) {
        if (!signal.aborted) this.#fail(error);
      }
      tasks.shift();
      this.#onChange();
    }
  }

  /** @param {unknown} error */
  #fail(error) {
    this.cancel();
    this.#onFailure(`No outline could be made. ${error instanceof Error ? error.message : error}`);
  }
}
