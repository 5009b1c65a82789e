// All that the review page knows, and what can be done to it. Nothing is replaced until its replacement has arrived.
import { Clicks } from "./clicks.js";
import { onDraftFromOtherTab, unsavedIn } from "./drafts.js";
import { OpenPhoto } from "./open-photo.js";
import * as api from "./review-api.js";
import { ReviewHistory } from "./review-history.js";

/** @import { ClassList, GalleryEntry, GalleryPage, Photo, Queue, Review, Verb } from "./review-api.js" */

const RENEW_CLAIM_MS = 30_000;
const LOOK_MS = 600; // a new photo is in view this long before it can be decided, which is longer than a double tap
const MAX_ASKED_IDS = 100;

/** It outlasts a reload. It is stored only while no page uses it, because a duplicated tab copies the storage. */
function tabName() {
  const name = sessionStorage.getItem("tab") ?? crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0");
  sessionStorage.removeItem("tab");
  addEventListener("pagehide", () => sessionStorage.setItem("tab", name));
  return name;
}

export class ReviewState {
  /** @type {Queue[] | null} */
  queues = null;
  /** @type {Queue | null} */
  queue = null;
  /** At most one of `photo` and `gallery` is set. @type {OpenPhoto | null} */
  photo = null;
  /** @type {{filter: URLSearchParams, page: GalleryPage} | null} */
  gallery = null;
  /** @type {ClassList} */
  classList = { classes: [], numbers: [], colours: [], removable: [] };
  /** The class of the next box. */
  label = "";
  reviewer = localStorage.getItem("reviewer") ?? "";
  history = new ReviewHistory("");
  /** The photos that were skipped. @type {Set<string>} */
  passed = new Set();
  /** The other photos that have unsaved changes. @type {string[]} */
  unsaved = [];
  /** @type {{theirs: Review, mine: Verb} | null} */
  conflict = null;
  /** @type {{message: string, retry?: () => unknown} | null} */
  problem = null;
  isBusy = false;
  /** The gallery's filter, while the photo is one that was opened from there. @type {URLSearchParams | null} */
  cameFrom = null;
  /** Set until a new photo, or the gallery, has been in view for long enough. @type {number | null} */
  #lookTimer = null;
  /** Drafts whose photos this service lacks, such as another workspace's. @type {Set<string>} */
  #foreignDrafts = new Set();
  #tab = tabName();
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    this.clicks = new Clicks(onChange, (message) => this.complain(message));
    const renew = () => this.isBusy || this.#renewClaim().catch(() => {}); // the next one may get through
    setInterval(renew, RENEW_CLAIM_MS);
    document.addEventListener("visibilitychange", () => document.hidden || renew());
    onDraftFromOtherTab((reviewId) => {
      if (reviewId === this.photo?.id && !this.isBusy) this.photo.followOtherTab();
    });
  }

  get canDecide() { return !this.isBusy && this.#lookTimer === null && !this.clicks.tasks.length; }

  /** The part of the address after `#` that leads back to this screen. */
  get address() {
    if (this.photo) return `photo=${this.photo.id}`;
    return this.gallery ? `gallery=${this.#key}&${this.gallery.filter}`.replace(/&$/, "") : `queue=${this.#key}`;
  }

  get #key() { return this.queue?.queue ?? ""; }

  /** Where the address names no photo, unsaved work comes first. @param {string} address */
  go(address) {
    return this.#run(async () => {
      const wanted = new URLSearchParams(address);
      const [reviewId, gallery] = [wanted.get("photo"), wanted.get("gallery")];
      const queues = await api.listQueues();
      const queue = queues.find((one) => (reviewId ?? gallery ?? wanted.get("queue"))?.startsWith(one.queue))
        ?? queues.find((one) => unsavedIn(one.queue).length) ?? queues.find((one) => one.waiting) ?? queues[0];
      if (!queue) return void (this.queues = queues);
      const drafted = await this.#draftsIn(queue.queue);
      wanted.delete("gallery");
      if (gallery) await this.#showGallery(queue, wanted);
      else await this.#openFirst(queue, reviewId ?? drafted[0]);
      [this.queues, this.cameFrom] = [queues, null];
    });
  }

  /** @param {URLSearchParams} filter */
  showGallery(filter) {
    return this.#run(() => this.#showGallery(this.#requireQueue(), filter));
  }

  /** @param {string} reviewId @param {boolean} [resets] To the model's boxes, as an edit that is still to be saved. */
  open(reviewId, resets = false) {
    return this.#run(async () => {
      const cameFrom = this.gallery?.filter ?? null;
      await this.#open(reviewId);
      this.cameFrom = cameFrom;
      if (resets) this.photo?.resetToModel();
    });
  }

  /** Its card stays where it is, so that a second tap does not meet another photo's. @param {GalleryEntry} entry */
  sendBackToQueue(entry) {
    return this.#run(async () => {
      try {
        await api.putReview(entry.review_id, { decision: "reopen", revision: entry.revision, reviewer: this.reviewer });
      } catch (error) {
        throw api.failedWith(error, 409) ? new Error("That photo was reviewed again meanwhile. Open it to see how.") : error;
      }
      const [reopened] = (await api.listPhotos(this.#key, new URLSearchParams({ id: entry.review_id }))).photos;
      if (this.gallery) this.gallery.page.photos = this.gallery.page.photos.map((one) => (one === entry ? reopened : one));
      await this.#recount();
    });
  }

  previous() {
    const reviewId = this.history.before(this.photo?.id);
    if (reviewId) this.open(reviewId);
  }

  skip() {
    if (this.photo && !this.isBusy && !this.cameFrom) this.passed.add(this.photo.id);
    return this.#run(() => this.#goOn());
  }

  /** Asks again for the photos that were skipped. */
  lookAgain() {
    this.passed.clear();
    return this.#run(() => this.#openNext(this.#requireQueue()));
  }

  /** Accepts the boxes, or saves them as a correction. */
  save() {
    if (this.photo?.isShown) this.#decide(this.photo.isCorrected ? "correct" : "accept");
  }

  discard() {
    this.#decide("discard");
  }

  /** @param {string} choice `replace`, `keep` or `look`. Anything else goes back to the reviewer's own boxes. */
  resolveConflict(choice) {
    if (!this.conflict) return;
    const { theirs, mine } = this.conflict;
    this.conflict = null;
    if (choice === "keep" || choice === "look") this.photo?.giveWayTo(theirs);
    if (choice === "replace") this.#decide(mine, theirs.revision);
    else if (choice === "keep") this.#run(() => this.#goOn());
    this.#onChange();
  }

  /** @param {boolean} restores */
  endSetAside(restores) {
    this.photo?.endSetAside(restores);
    this.#onChange();
  }

  /** For the selected box, and the next ones. @param {string} label */
  chooseClass(label) {
    this.label = label;
    this.photo?.list.changeSelected({ label });
    this.#onChange();
  }

  /** @param {string} typed */
  addClass(typed) {
    return this.#run(async () => {
      const added = await api.addClass(this.#key, typed);
      this.#useClasses(added);
      this.chooseClass(added.name);
    });
  }

  /** @param {string} name @param {string} replacement The class for its boxes on this photo. If empty, they are deleted. */
  removeClass(name, replacement) {
    return this.#run(async () => {
      const list = this.photo?.list;
      list?.replaceAll(list.boxes.map((box) => (box.label === name ? { ...box, label: replacement, score: null } : box)).filter(({ label }) => label));
      this.#useClasses(await api.removeClass(this.#key, name));
    });
  }

  /** @param {string} name */
  setReviewer(name) {
    this.reviewer = name;
    localStorage.setItem("reviewer", name);
  }

  /** After a key was entered: does again what failed, or else tries the key. */
  resume() {
    return this.problem?.retry ? this.problem.retry() : this.#run(() => this.#renewClaim());
  }

  /** @param {string} message */
  complain(message) {
    this.problem = { message };
    this.#onChange();
  }

  /**
   * One thing at a time. What is asked for meanwhile is dropped, and never applied to a photo that comes later.
   * @param {() => Promise<unknown>} work @param {string} [failure] Starts the message, for work that only its own button repeats.
   * @returns {Promise<boolean>} Whether it was done.
   */
  async #run(work, failure) {
    if (this.isBusy) return false;
    [this.isBusy, this.problem] = [true, null];
    this.#onChange();
    try {
      await work();
      return true;
    } catch (error) {
      const message = error instanceof Error ? error.message : String(error);
      const mayPass = !failure && api.failedWith(error, 0, 401, 500, 502, 503, 504);
      this.problem = { message: failure ? `${failure} ${message}` : message, retry: mayPass ? () => this.#run(work) : undefined };
      return false;
    } finally {
      this.isBusy = false;
      this.unsaved = unsavedIn(this.#key).filter((one) => one !== this.photo?.id && !this.#foreignDrafts.has(one));
      this.#onChange();
    }
  }

  /** @param {Verb} verb @param {number} [revision] */
  async #decide(verb, revision) {
    const { photo } = this;
    // A tap that comes too soon starts the wait again, so drumming on the button decides nothing.
    if (this.#lookTimer !== null) return this.#waitForLook();
    if (!photo || this.clicks.tasks.length) return; // nobody has seen what those clicks give
    const isAnswered = await this.#run(async () => {
      const theirs = await photo.save(verb, this.reviewer, revision);
      this.conflict = theirs && { theirs, mine: verb };
    }, "Not saved yet.");
    if (isAnswered && !this.conflict) await this.#run(() => this.#goOn());
  }

  async #goOn() {
    const later = this.photo && this.history.after(this.photo.id);
    if (this.cameFrom) {
      await this.#showGallery(this.#requireQueue(), this.cameFrom);
      this.#waitForLook(); // a card's buttons may now lie where Save was
    } else if (later) await this.#open(later);
    else return this.#openNext(this.#requireQueue());
    await this.#recount();
  }

  /** @param {Queue} queue @param {string} [reviewId] */
  async #openFirst(queue, reviewId) {
    try {
      await (reviewId ? this.#open(reviewId, queue) : this.#openNext(queue));
    } catch (error) {
      if (!reviewId || !api.failedWith(error, 404)) throw error;
      await this.#openNext(queue);
      this.problem = { message: "The photo that you asked for is not in this queue any more." };
    }
  }

  /** @param {Queue} asked */
  async #openNext(asked) {
    const { queue, photo } = await api.claimNext(asked.queue, this.#tab, [...this.passed]);
    if (photo) await this.#show(queue, photo, true);
    else this.#enter(queue);
  }

  /** @param {string} reviewId */
  async #open(reviewId, queue = this.#requireQueue()) {
    try {
      const photo = await api.getPhoto(reviewId);
      await api.renewClaim(reviewId, this.#tab);
      await this.#show(queue, photo, false);
    } catch (error) {
      if (api.failedWith(error, 404)) this.history.remove(reviewId);
      throw error;
    }
  }

  /** @param {Queue} queue @param {Photo} details @param {boolean} isNext It goes to the end of the history. */
  async #show(queue, details, isNext) {
    const image = await api.getImage(details.review_id, "photo").catch((error) => {
      if (api.failedWith(error, 0, 401)) throw error;
      // A damaged photo can still be skipped or discarded.
      this.problem = { message: error.message, retry: () => this.open(details.review_id) };
      return new Image();
    });
    this.#enter(queue);
    this.#useClasses(details);
    this.photo = new OpenPhoto(details, image, (isEdit) => {
      if (isEdit) this.#endLook();
      this.#onChange();
    });
    this.clicks.open(this.photo, queue.field === null);
    if (isNext) this.history.remove(details.review_id);
    this.history.add(details.review_id);
    this.#waitForLook();
  }

  /** @param {Queue} queue @param {URLSearchParams} filter */
  async #showGallery(queue, filter) {
    const page = await api.listPhotos(queue.queue, filter);
    // The last photo of the last page may just have been changed, so that it no longer passes the filter.
    if (page.total && !page.photos.length) {
      await this.#showGallery(queue, new URLSearchParams([...filter].filter(([name]) => name !== "offset")));
      return;
    }
    this.#enter(queue);
    this.gallery = { filter, page };
  }

  /** Leaves the screen that is open. @param {Queue} queue */
  #enter(queue) {
    if (queue.queue !== this.#key) [this.history, this.passed] = [new ReviewHistory(queue.queue), new Set()];
    [this.queue, this.photo, this.gallery] = [queue, null, null];
    this.clicks.open(null, false);
  }

  /** @param {ClassList} classList */
  #useClasses(classList) {
    this.classList = classList;
    if (!classList.classes.includes(this.label)) this.label = classList.classes[0] ?? "";
  }

  /** The drafts whose photos the service has. @param {string} queue */
  async #draftsIn(queue) {
    const drafted = unsavedIn(queue).slice(0, MAX_ASKED_IDS);
    /** @type {string[]} */
    const found = [];
    for (let total = drafted.length; found.length < total;) {
      const page = await api.listPhotos(queue, new URLSearchParams([["offset", `${found.length}`], ...drafted.map((id) => ["id", id])]));
      found.push(...page.photos.map((entry) => entry.review_id));
      total = page.total;
    }
    this.#foreignDrafts = new Set(drafted.filter((one) => !found.includes(one)));
    return found;
  }

  /** The counts are only shown, so old ones are better than an error. */
  async #recount() {
    this.queue = (await api.listQueues().catch(() => [])).find((one) => one.queue === this.#key) ?? this.queue;
  }

  async #renewClaim() {
    if (this.photo) await api.renewClaim(this.photo.id, this.#tab);
  }

  #waitForLook() {
    this.#endLook();
    this.#lookTimer = setTimeout(() => {
      this.#endLook();
      this.#onChange();
    }, LOOK_MS);
  }

  #endLook() {
    clearTimeout(this.#lookTimer ?? undefined);
    this.#lookTimer = null;
  }

  #requireQueue() {
    if (!this.queue) throw new Error("No field has photos yet.");
    return this.queue;
  }
}
