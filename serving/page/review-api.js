// The review routes, and the shapes of their answers.
import { ServiceError, request } from "./common.js";

/** @import { Box } from "./boxes.js" */
/** @typedef {"accept" | "correct" | "discard" | "reopen"} Verb */
/** @typedef {{decision: Verb, revision: number, reviewer: string, detections?: Box[]}} Decision */
/** @typedef {{decision: Verb, revision: number, reviewer: string, detections: Box[], time: string}} Review */
/** @typedef {{text: string, xyxy: number[]}} Hint */
/** @typedef {{classes: string[], numbers: number[], colours: string[], removable: string[]}} ClassList */
/**
 * @typedef {ClassList & {review_id: string, file: string, width: number, height: number, version: number | null,
 *   detections: Box[], reasons: string[], hints: Hint[], review: Review | null}} Photo
 */
/**
 * @typedef {{queue: string, model: string, field: string | null, waiting: number, skipped: number, reviewed: number,
 *   new: number, needed: number | null}} Queue
 */
/**
 * @typedef {{review_id: string, file: string, state: string, counts: Record<string, number>, revision: number,
 *   reviewer: string | null, reviewed_at: string | null}} GalleryEntry
 */
/** @typedef {{total: number, page_size: number, photos: GalleryEntry[], classes: string[], reviewers: string[]}} GalleryPage */
/** @typedef {{clicks: {xy: number[], inside: boolean}[], box?: number[]}} Prompt */
/** @typedef {{ready: boolean, objects: Box[], examples_needed: number}} SamAnswer */

const [ANSWER_SECONDS, PHOTO_SECONDS] = [45, 180];

/**
 * The time limit covers the answer's body too, which can stall or break off.
 * @param {string} path @param {{method?: string, json?: unknown, signal?: AbortSignal}} options
 */
async function download(path, options = {}, seconds = ANSWER_SECONDS) {
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(), 1000 * seconds);
  try {
    const signal = AbortSignal.any([limit.signal, ...(options.signal ? [options.signal] : [])]);
    return await (await request(`v1/${path}`, { ...options, signal })).blob();
  } catch (error) {
    if (limit.signal.aborted) throw new ServiceError("The service took too long to answer. Check the connection, and try again.", 0);
    throw error instanceof ServiceError ? error : new ServiceError("The connection broke off. Try again.", 0);
  } finally {
    clearTimeout(timer);
  }
}

/** @param {string} path @param {string} [method] @param {unknown} [json] @param {AbortSignal} [signal] */
const ask = async (path, method, json, signal) => JSON.parse((await (await download(path, { method, json, signal })).text()) || "null");

/** @param {unknown} error @param {number[]} statuses */
export const failedWith = (error, ...statuses) => error instanceof ServiceError && statuses.includes(error.status);

/** @returns {Promise<Queue[]>} */
export const listQueues = () => ask("queues");
/** @param {string} queue @param {string} tab @param {string[]} passed @returns {Promise<{queue: Queue, photo: Photo | null}>} */
export const claimNext = (queue, tab, passed) => ask(`queues/${queue}/next`, "POST", { tab, passed });
/** @param {string} queue @param {URLSearchParams} filter @returns {Promise<GalleryPage>} */
export const listPhotos = (queue, filter) => ask(`queues/${queue}/photos?${filter}`);
/** @param {string} queue @param {string} name @returns {Promise<ClassList & {name: string}>} */
export const addClass = (queue, name) => ask(`queues/${queue}/classes`, "POST", { name });
/** @param {string} queue @param {string} name @returns {Promise<ClassList>} */
export const removeClass = (queue, name) => ask(`queues/${queue}/classes/remove`, "POST", { name });
/** @param {string} reviewId @returns {Promise<Photo>} */
export const getPhoto = (reviewId) => ask(`reviews/${encodeURIComponent(reviewId)}`);
/** @param {string} reviewId @param {Decision} decision @returns {Promise<Review>} */
export const putReview = (reviewId, decision) => ask(`reviews/${reviewId}`, "PUT", decision);
/** @param {string} reviewId @param {string} tab */
export const renewClaim = (reviewId, tab) => ask(`reviews/${reviewId}/claim`, "PUT", { tab });
/** @param {string} reviewId @param {string} route @param {object} json @param {AbortSignal} signal @returns {Promise<SamAnswer>} */
export const askSam = (reviewId, route, json, signal) => ask(`reviews/${reviewId}/sam/${route}`, "POST", json, signal);

/** Decoded, and so ready to show. @param {string} reviewId @param {"photo" | "thumbnail"} kind @param {AbortSignal} [signal] */
export async function getImage(reviewId, kind, signal) {
  const image = new Image();
  image.src = URL.createObjectURL(await download(`reviews/${reviewId}/${kind}`, { signal }, PHOTO_SECONDS));
  try {
    await image.decode();
  } catch {
    throw new ServiceError("This browser cannot show the photo.", 400);
  } finally {
    URL.revokeObjectURL(image.src);
  }
  return image;
}
