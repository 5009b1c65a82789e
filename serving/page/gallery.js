// Draws the gallery: one page of a queue's photos, and its filters.
import { $, counted, element } from "./common.js";
import { unsavedIn } from "./drafts.js";
import { getImage } from "./review-api.js";

/** @import { GalleryEntry } from "./review-api.js" */
/** @import { ReviewState } from "./review-state.js" */

const STATES = ["waiting", "accepted", "corrected", "discarded", "left out"];
const LOADS_AT_ONCE = 3; // a browser has six connections, and opening a photo must not wait for one

export class GalleryView {
  #state;
  /** @type {GalleryEntry[] | undefined} */
  #drawn;
  #loading = new AbortController();

  /** @param {ReviewState} state */
  constructor(state) {
    this.#state = state;
  }

  draw() {
    const { gallery, isBusy, canDecide } = this.#state;
    $("gallery").classList.toggle("busy", isBusy);
    if (gallery && !isBusy) {
      const { filter, page } = gallery;
      for (const [name, values] of Object.entries({ state: STATES, label: page.classes, reviewer: page.reviewers })) this.#drawFilter(name, values, filter);
    }
    if (gallery?.page.photos !== this.#drawn) this.#drawCards();
    for (const button of $("cards").querySelectorAll("button")) button.disabled = !canDecide && button.matches(".actions *");
  }

  #drawCards() {
    const { gallery, queue } = this.#state;
    this.#drawn = gallery?.page.photos;
    this.#loading.abort();
    if (!gallery || !queue) return $("cards").replaceChildren();

    const { filter, page: { photos, total, page_size: pageSize } } = gallery;
    const offset = Number(filter.get("offset"));
    $("shown").textContent = !total ? "No photo fits these filters." : `${total > pageSize ? `${offset + 1} to ${offset + photos.length} of ` : ""}${counted(total, "photo")}`;
    $("pages").hidden = total <= pageSize;
    for (const [id, to] of Object.entries({ "page-before": offset - pageSize, "page-after": offset + pageSize })) {
      const turn = () => this.#state.showGallery(new URLSearchParams({ ...Object.fromEntries(filter), offset: `${to}` })).then(() => $("gallery").scrollTo(0, 0));
      Object.assign($(id), { disabled: to < 0 || to >= total, onclick: turn });
    }
    const unsaved = unsavedIn(queue.queue);
    const cards = photos.map((entry) => this.#card(entry, unsaved.includes(entry.review_id)));
    $("cards").replaceChildren(...cards.map(({ card }) => card));
    this.#loading = new AbortController();
    const waiting = cards.values();
    for (let lane = 0; lane < LOADS_AT_ONCE; lane++) loadThumbnails(waiting, this.#loading.signal);
  }

  /** @param {string} name @param {string[]} offered @param {URLSearchParams} filter */
  #drawFilter(name, offered, filter) {
    const [select, chosen] = [$(`filter-${name}`, HTMLSelectElement), filter.get(name)];
    const values = [...new Set([null, ...offered, chosen])];
    select.replaceChildren(...values.map((value) => new Option(value === null ? "any" : value || "(no name)", undefined, false, value === chosen)));
    select.onchange = () => {
      const [changed, value] = [new URLSearchParams(filter), values[select.selectedIndex]];
      changed.delete("offset");
      if (value === null) changed.delete(name);
      else changed.set(name, value);
      this.#state.showGallery(changed);
    };
  }

  /** @param {GalleryEntry} entry @param {boolean} isUnsaved */
  #card(entry, isUnsaved) {
    const { review_id: reviewId, file, state, reviewer, reviewed_at: time } = entry;
    const frame = element("span", { className: "thumbnail" });
    const status = element("span", { className: `state ${state.replace(" ", "-")}` }, state);
    const when = time && new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const lines = [[reviewer, when].filter(Boolean).join(" · "), Object.entries(entry.counts).map(([label, count]) => `${count} × ${label}`).join(", ")];
    const open = element(
      "button",
      { className: "plain open", onclick: () => this.#state.open(reviewId) },
      frame,
      element("b", { title: file }, file.split("/").at(-1) ?? file),
      element("span", {}, status, ...(isUnsaved ? [" ", element("span", { className: "state unsaved" }, "unsaved")] : [])),
      ...lines.map((line) => element("small", { title: line }, line)),
    );
    const actions = element("div", { className: "actions" });
    if (time) actions.append(element("button", { className: "plain", title: "Send it back to the queue", onclick: () => this.#state.sendBackToQueue(entry) }, "Reopen"));
    if (state === "corrected") actions.append(element("button", { className: "plain", title: "Open it with the model's boxes", onclick: () => this.#state.open(reviewId, true) }, "Reset"));
    return { card: element("li", {}, open, actions), frame, reviewId };
  }
}

/** @param {Iterable<{frame: HTMLElement, reviewId: string}>} cards Shared by all lanes. @param {AbortSignal} signal */
async function loadThumbnails(cards, signal) {
  for (const { frame, reviewId } of cards) {
    if (signal.aborted) return;
    frame.append(await getImage(reviewId, "thumbnail", signal).then((image) => Object.assign(image, { alt: "" }), () => "No picture"));
  }
}
