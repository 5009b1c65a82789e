// The photos that this tab has opened in one queue, in order. It outlasts a reload.

const MAX_LENGTH = 1000;

export class ReviewHistory {
  /** @type {string[]} */
  #reviewIds;
  #key;

  /** @param {string} queue */
  constructor(queue) {
    this.#key = `history ${queue}`;
    this.#reviewIds = JSON.parse(sessionStorage.getItem(this.#key) ?? "[]");
  }

  /** @param {string} [reviewId] Without one, the last photo is meant. */
  before(reviewId) { return reviewId ? this.#reviewIds[this.#reviewIds.indexOf(reviewId) - 1] : this.#reviewIds.at(-1); }

  /** @param {string} reviewId @returns {string | undefined} */
  after(reviewId) { return this.#reviewIds[this.#reviewIds.indexOf(reviewId) + 1]; }

  /** A photo that is in the history already keeps its place. @param {string} reviewId */
  add(reviewId) {
    if (!this.#reviewIds.includes(reviewId)) this.#store([...this.#reviewIds, reviewId].slice(-MAX_LENGTH));
  }

  /** @param {string} reviewId */
  remove(reviewId) {
    this.#store(this.#reviewIds.filter((one) => one !== reviewId));
  }

  /** @param {string[]} reviewIds */
  #store(reviewIds) {
    this.#reviewIds = reviewIds;
    sessionStorage.setItem(this.#key, JSON.stringify(reviewIds));
  }
}
