// Wording that the review page's screens share.

/** As in "corrected by Mei". @param {{decision: string, reviewer: string}} review */
export const describeReview = ({ decision, reviewer }) => `${decision}ed${reviewer ? ` by ${reviewer}` : ""}`;
