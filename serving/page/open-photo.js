// The photo under review: its boxes as they are edited, its draft, and saving it.
import { BoxList, areSame } from "./boxes.js";
import { readDraft, writeDraft } from "./drafts.js";
import { failedWith, getPhoto, putReview } from "./review-api.js";

/** @import { Draft } from "./drafts.js" */
/** @import { Decision, Photo, Review, Verb } from "./review-api.js" */

export class OpenPhoto {
  /** @type {Draft} */
  draft;

  /** @param {Photo} details @param {HTMLImageElement} image Empty if it cannot be shown. @param {(isEdit: boolean) => void} onChange */
  constructor(details, image, onChange) {
    this.details = details;
    this.image = image;
    this.id = details.review_id;
    const stored = readDraft(this.id);
    // If the edits are what is saved now, their save arrived and only its reply was lost.
    const hasEdits = stored?.boxes && !areSame(stored.boxes, this.#savedBoxes);
    this.draft = hasEdits ? stored : { revision: details.review?.revision ?? 0, setAside: stored?.setAside };
    this.list = new BoxList(this.draft.boxes ?? this.#savedBoxes, [details.width, details.height], (isEdit) => {
      if (isEdit) this.#note({ boxes: areSame(this.list.boxes, this.#savedBoxes) ? undefined : this.list.boxes, isDiscarded: undefined });
      onChange(isEdit);
    });
    this.#note({});
  }

  get isShown() { return Boolean(this.image.src); }
  get isCorrected() { return !areSame(this.list.boxes, this.details.detections); }

  get #savedBoxes() {
    const { review, detections } = this.details;
    return review?.decision === "correct" ? review.detections : detections;
  }

  resetToModel() {
    this.list.replaceAll(this.details.detections);
  }

  /** @param {boolean} restores */
  endSetAside(restores) {
    const { setAside } = this.draft;
    if (restores && setAside) this.list.replaceAll(setAside);
    this.#note({ setAside: undefined });
  }

  /** So that two tabs with the same photo do not write over each other's work. */
  followOtherTab() {
    const draft = readDraft(this.id);
    if (!draft?.boxes) return;
    this.draft = draft;
    this.list.replaceAll(draft.boxes);
  }

  /** Shows the other person's boxes, and keeps the reviewer's own. @param {Review} theirs */
  giveWayTo(theirs) {
    const mine = this.draft.boxes;
    this.details.review = theirs;
    this.#note({ revision: theirs.revision, setAside: mine ?? this.draft.setAside, boxes: undefined, unconfirmed: undefined });
    this.list.replaceAll(this.#savedBoxes);
  }

  /**
   * It can be repeated after any failure.
   * @param {Verb} verb @param {string} reviewer @param {number} [revision] Of the review to replace.
   * @returns {Promise<Review | null>} Null once it is saved, or else someone's review that is in the way.
   */
  async save(verb, reviewer, revision = this.draft.revision) {
    const { review } = this.details;
    const isSaved = review?.decision === verb && review.revision === revision && !this.draft.boxes && !this.draft.unconfirmed;
    if (isSaved) return null;
    const detections = verb === "correct" ? this.list.boxes.map((box) => ({ ...box, score: undefined })) : undefined;
    /** @type {Decision} */
    const decision = { decision: verb, revision, reviewer, detections };
    const earlier = (this.draft.unconfirmed ?? []).filter((one) => JSON.stringify(one) !== JSON.stringify(decision));
    this.#note({ unconfirmed: [...earlier, decision] });
    try {
      this.#saved(await putReview(this.id, decision));
      return null;
    } catch (error) {
      if (failedWith(error, 400, 401, 409, 413, 422)) this.#note({ unconfirmed: earlier.length ? earlier : undefined });
      if (!failedWith(error, 409)) throw error;
    }
    const latest = (await getPhoto(this.id)).review;
    const isInTheWay = latest && latest.decision !== "reopen" && !(await this.#isOwn(latest, earlier));
    return isInTheWay ? latest : this.save(verb, reviewer, latest?.revision ?? 0);
  }

  /**
   * Whether the review came from a save whose reply was lost. Sending that save again tells, and changes nothing: its
   * revision is taken, so the service agrees only if it holds just that review.
   * @param {Review} review @param {Decision[]} unconfirmed
   */
  async #isOwn(review, unconfirmed) {
    for (const decision of unconfirmed.filter(({ revision }) => revision + 1 === review.revision)) {
      try {
        return Boolean(await putReview(this.id, decision));
      } catch (error) {
        if (!failedWith(error, 400, 409)) throw error;
      }
    }
    return false;
  }

  /** X is one key, and easily pressed by mistake, so a discarded photo keeps its boxes. @param {Review} review */
  #saved(review) {
    this.details.review = review;
    const keeps = review.decision === "discard" && this.isCorrected;
    this.draft = { revision: review.revision };
    this.#note(keeps ? { boxes: this.list.boxes, isDiscarded: true } : {});
  }

  /** @param {Partial<Draft>} change */
  #note(change) {
    this.draft = { ...this.draft, ...change };
    writeDraft(this.id, this.draft);
  }
}
