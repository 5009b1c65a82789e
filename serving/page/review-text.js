// Wording that the review page's screens share.

/** @param {number} count @param {string} noun */
export const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

/** As in "corrected by Mei". @param {{decision: string, reviewer: string}} review */
export const describeReview = ({ decision, reviewer }) => `${decision}ed${reviewer ? ` by ${reviewer}` : ""}`;
