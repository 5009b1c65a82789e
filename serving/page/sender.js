// Getting the waiting trays counted, over a connection that may be slow, stall or break.
import { call, ServiceError } from "./common.js";
import { isWaiting } from "./trays.js";
import { upload } from "./upload.js";

/** @import { Tray, TrayList } from "./trays.js" */

const AT_ONCE = 2; // so that one stalled photo holds up no other
const MAX_BREAKS = 5;
const [SILENT_SECONDS, PATIENT_SECONDS] = [30, 130]; // the service itself gives up after 120
const [PROBE_EVERY_MS, PROBE_LIMIT_MS] = [2000, 15_000];
const [BROKEN, NOT_NOW] = [[0, 408], [401, 429, 502, 503]];

/** Fires `change` when an upload or the connection does. */
export class Sender extends EventTarget {
  /** Those being served. @type {string[]} */
  models = [];
  /** Why nothing is being sent. @type {ServiceError | null} */
  obstacle = null;
  /** The uploads under way, by tray. @type {Map<number, {share: number, controller: AbortController}>} */
  uploads = new Map();
  /** How often each tray's upload has broken. @type {Map<number, number>} */
  #breaks = new Map();
  #isConnected = false;
  #nextProbe = 0;
  #list;

  /** @param {TrayList} list */
  constructor(list) {
    super();
    this.#list = list;
    list.addEventListener("change", () => this.#advance());
  }

  /** Asks for the models until the service names some. No photo is sent meanwhile, so none uses up its tries. */
  async connect() {
    try {
      /** @type {{model: string}[]} */
      const served = await call("v1/models", { signal: AbortSignal.timeout(PROBE_LIMIT_MS) });
      if (!served.length) throw new ServiceError("No model is approved yet. Run `soyops models approve NAME:VERSION`.", 404);
      this.models = served.map(({ model }) => model);
      [this.obstacle, this.#isConnected] = [null, true];
    } catch (error) {
      this.obstacle = asServiceError(error);
      this.#pause();
    }
    this.#advance();
  }

  /** @param {number} id @param {Partial<Tray>} [changes] */
  async retry(id, changes) {
    this.#breaks.delete(id);
    this.uploads.get(id)?.controller.abort();
    await this.#list.update(id, { ...changes, problem: undefined });
    await this.connect();
  }

  #pause() {
    this.#isConnected = false;
    clearTimeout(this.#nextProbe);
    if (this.obstacle?.status !== 401) this.#nextProbe = setTimeout(() => this.connect(), PROBE_EVERY_MS);
  }

  #advance() {
    const waiting = this.#list.all.filter(isWaiting).sort((a, b) => this.#breaksOf(a) - this.#breaksOf(b));
    for (const [id, { controller }] of this.uploads) if (!waiting.some((tray) => tray.id === id)) controller.abort();
    for (const tray of waiting) {
      if (this.#isConnected && this.uploads.size < AT_ONCE && !this.uploads.has(tray.id)) this.#send(tray);
    }
    this.dispatchEvent(new Event("change"));
  }

  /** @param {Tray} tray */
  #breaksOf(tray) {
    return this.#breaks.get(tray.id) ?? 0;
  }

  /** @param {Tray} tray */
  async #send(tray) {
    const progress = { share: 0, controller: new AbortController() };
    const { signal } = progress.controller;
    const count = () => this.#count(tray, signal, (share) => {
      progress.share = share;
      this.dispatchEvent(new Event("change"));
    });
    this.uploads.set(tray.id, progress);
    try {
      // The lock keeps two tabs from sending one photo. Browsers have locks only on localhost and HTTPS.
      await (navigator.locks?.request(`tray ${tray.id}`, { signal }, count) ?? count());
    } catch (error) {
      if (signal.aborted) return;
      this.#pause(); // the list cannot be written, and sending again at once would not help
      throw error;
    } finally {
      this.uploads.delete(tray.id);
      this.#advance();
    }
  }

  /** @param {Tray} tray @param {AbortSignal} signal @param {(share: number) => void} onProgress */
  async #count(tray, signal, onProgress) {
    const photo = await this.#list.photo(tray.id);
    if (!photo) return this.#list.load([tray.id]); // another tab has dealt with it
    const silentSeconds = tray.settings.tile || this.#breaksOf(tray) ? PATIENT_SECONDS : SILENT_SECONDS;
    let reply;
    try {
      reply = await upload(detectPath(tray), photo, { signal, silentSeconds, onProgress });
    } catch (error) {
      signal.throwIfAborted();
      return this.#onFailure(tray, asServiceError(error));
    }
    const { preview, ...answer } = reply;
    // The page draws only boxes, and it holds every tray in memory, where outlines would take most of the room.
    for (const detection of answer.detections) delete detection.outline;
    await this.#list.saveAnswer(tray.id, answer, preview);
  }

  /** @param {Tray} tray @param {ServiceError} error */
  async #onFailure(tray, error) {
    const isBroken = BROKEN.includes(error.status);
    if (isBroken) this.#breaks.set(tray.id, this.#breaksOf(tray) + 1);
    if (isBroken && this.#breaksOf(tray) >= MAX_BREAKS) {
      await this.#list.update(tray.id, { problem: `Sending this photo broke off ${MAX_BREAKS} times. Check the connection, and retry.` });
    } else if (isBroken || NOT_NOW.includes(error.status)) {
      this.obstacle = error;
      this.#pause();
    } else if (error.status === 404) {
      await this.#list.update(tray.id, { problem: `The model ${tray.settings.model} is no longer served. Choose another above.` });
      await this.connect();
    } else {
      await this.#list.update(tray.id, { problem: error.message.replace(`${tray.file}: `, "") });
    }
  }
}

/** Any other error comes from an answer that was cut short, or is not the service's. @param {unknown} error */
const asServiceError = (error) => (error instanceof ServiceError ? error : new ServiceError("The answer broke off.", 0));

/** @param {Tray} tray */
function detectPath({ file, settings: { model, field, groundWidth, tile } }) {
  const query = new URLSearchParams({ file, preview: "true", row: "true", tile: String(tile) });
  if (groundWidth) query.set("ground_width", String(groundWidth));
  if (field) query.set("field", field);
  return `v1/models/${encodeURIComponent(model)}/detect?${query}`;
}
