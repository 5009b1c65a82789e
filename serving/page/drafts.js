// Unsaved work, one draft per photo. Every edit is written to the browser's storage at once.

/** @import { Box } from "./boxes.js" */
/** @import { Decision } from "./review-api.js" */
/**
 * @typedef {object} Draft
 * @property {number} revision Of the review that the work started from. Saving over a later one is a conflict.
 * @property {Box[]} [boxes] Present while they differ from the saved ones.
 * @property {boolean} [isDiscarded] The photo was discarded after these edits, so nobody is reminded of them.
 * @property {Box[]} [setAside] The reviewer's own boxes, after choosing someone else's.
 * @property {Decision[]} [unconfirmed] Saves that got no reply. The service may have one of them.
 */

const PREFIX = "draft ";
/** What the browser had no room for. It lasts as long as the page. @type {Map<string, Draft>} */
const unstored = new Map();

export const areDraftsDurable = () => unstored.size === 0;

/** @param {string} reviewId @returns {Draft | null} */
export const readDraft = (reviewId) => unstored.get(reviewId) ?? JSON.parse(localStorage.getItem(PREFIX + reviewId) ?? "null");

/** A draft with no work in it is deleted. @param {string} reviewId @param {Draft} draft */
export function writeDraft(reviewId, draft) {
  unstored.delete(reviewId);
  try {
    if (draft.boxes || draft.setAside || draft.unconfirmed) localStorage.setItem(PREFIX + reviewId, JSON.stringify(draft));
    else localStorage.removeItem(PREFIX + reviewId);
  } catch {
    unstored.set(reviewId, draft);
  }
}

/** The review ids of a queue's photos that have unsaved changes. @param {string} queue */
export function unsavedIn(queue) {
  const stored = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
  return [...new Set([...stored, ...unstored.keys()])].filter((reviewId) => {
    const draft = reviewId.startsWith(queue) && readDraft(reviewId);
    return draft && draft.boxes && !draft.isDiscarded;
  }).sort();
}

/** @param {(reviewId: string) => void} then */
export function onDraftFromOtherTab(then) {
  addEventListener("storage", ({ key }) => key?.startsWith(PREFIX) && then(key.slice(PREFIX.length)));
}
