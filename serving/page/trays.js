// The list of trays. It lives in IndexedDB, and the page only ever shows what has been written there.

/**
 * @typedef {{model: string, field: string, groundWidth: number | null, tile: boolean}} Settings
 *
 * @typedef {object} Answer The service's, less its preview.
 * @property {number} version
 * @property {number} width
 * @property {number} height
 * @property {Record<string, number>} counts
 * @property {Record<string, number | null> & {per_square_metre?: Record<string, number>}} totals
 * @property {Record<string, string>} [waived]
 * @property {string[]} [waived_totals]
 * @property {{message: string}[]} warnings
 * @property {{label: string, score: number, xyxy: number[]}[]} detections
 * @property {{label: string, colour: string}[]} legend
 * @property {[string, string][]} row
 * @property {string | null} [review_id]
 *
 * @typedef {object} Tray With neither an answer nor a problem, it waits to be counted.
 * @property {number} id
 * @property {string} file
 * @property {string} name
 * @property {Settings} settings
 * @property {Answer} [answer]
 * @property {string} [problem]
 * @property {boolean} [isRemoved] It can be put back until another tray is added or removed.
 */

const NAME = "soyops-counting";
// `photos` holds each original until it is counted, and `previews` a small copy from then on.
const STORES = ["trays", "photos", "previews"];

/** @param {Tray} tray */
export const nameOf = (tray) => tray.name.trim() || tray.file;

/** @param {Tray} tray */
export const isWaiting = (tray) => !tray.answer && !tray.problem && !tray.isRemoved;

/** @template T @param {IDBRequest<T>} request @returns {Promise<T>} */
const resultOf = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

function openDatabase() {
  const opening = indexedDB.open(NAME, 1);
  opening.onupgradeneeded = () => {
    const [trays, ...pictures] = STORES;
    opening.result.createObjectStore(trays, { keyPath: "id", autoIncrement: true });
    for (const name of pictures) opening.result.createObjectStore(name);
  };
  return resultOf(opening);
}

/** Fires `change` after each write, whichever tab made it. */
export class TrayList extends EventTarget {
  /** @type {Map<number, Tray>} */
  #trays = new Map();
  /** @type {Promise<IDBDatabase> | undefined} */
  #database;
  #otherTabs = new BroadcastChannel(NAME);

  constructor() {
    super();
    this.#otherTabs.onmessage = ({ data }) => this.load(data);
  }

  /** Oldest first. A tray is replaced when it changes, and never changed in place. */
  get all() {
    return [...this.#trays.values()].filter((tray) => !tray.isRemoved).sort((a, b) => a.id - b.id);
  }

  get removed() {
    return [...this.#trays.values()].find((tray) => tray.isRemoved);
  }

  /** @param {number[]} [ids] all, unless given */
  async load(ids) {
    /** @type {(Tray | undefined)[]} */
    const found = await this.#transact("readonly", (trays) => (ids ? Promise.all(ids.map((id) => resultOf(trays.get(id)))) : resultOf(trays.getAll())));
    for (const id of ids ?? [...this.#trays.keys()]) this.#trays.delete(id);
    for (const tray of found) if (tray) this.#trays.set(tray.id, tray);
    this.dispatchEvent(new Event("change"));
  }

  /** All of them or none. Gives the first one's id. @param {File[]} files @param {Settings} settings */
  async add(files, settings) {
    const [first] = await this.#write(async (trays, photos, previews) => {
      const keys = await Promise.all(files.map(({ name }) => resultOf(trays.add({ file: name, name, settings }))));
      keys.forEach((key, place) => photos.put(files[place], key));
      return [...keys.map(Number), ...await this.#eraseRemoved(trays, photos, previews)];
    });
    return first;
  }

  /** @param {number} id @param {Partial<Tray>} changes */
  update(id, changes) {
    return this.#write((trays) => change(trays, id, changes));
  }

  /** @param {number} id @param {Answer} answer @param {string} preview */
  saveAnswer(id, answer, preview) {
    return this.#write(async (trays, photos, previews) => {
      const changed = await change(trays, id, { answer, problem: undefined });
      photos.delete(id);
      if (changed.length) previews.put(preview, id);
      return changed;
    });
  }

  /** @param {number} id */
  remove(id) {
    return this.#write(async (trays, ...pictures) => [...await this.#eraseRemoved(trays, ...pictures), ...await change(trays, id, { isRemoved: true })]);
  }

  /** Only the trays that this tab knows of, since only those were shown. */
  clear() {
    return this.#write(async (...stores) => erase(stores, [...this.#trays.keys()]));
  }

  /** Nothing, once it has been counted. @param {number} id @returns {Promise<Blob | undefined>} */
  photo(id) {
    return this.#transact("readonly", (_trays, photos) => resultOf(photos.get(id)));
  }

  /** @param {number} id @returns {Promise<string | undefined>} */
  preview(id) {
    return this.#transact("readonly", (_trays, _photos, previews) => resultOf(previews.get(id)));
  }

  /** @param {IDBObjectStore} trays @param {IDBObjectStore[]} pictures */
  async #eraseRemoved(trays, ...pictures) {
    /** @type {Tray | undefined} */
    const stored = this.removed && await resultOf(trays.get(this.removed.id)); // it may just have been put back
    return stored?.isRemoved ? erase([trays, ...pictures], [stored.id]) : [];
  }

  /** @param {(...stores: IDBObjectStore[]) => Promise<number[]>} work gives the trays that it changed */
  async #write(work) {
    const ids = await this.#transact("readwrite", work);
    this.#otherTabs.postMessage(ids);
    await this.load(ids);
    return ids;
  }

  /** @template T @param {IDBTransactionMode} mode @param {(...stores: IDBObjectStore[]) => Promise<T>} work */
  async #transact(mode, work) {
    const database = await (this.#database ??= openDatabase());
    database.onclose = () => (this.#database = undefined); // phones close it under a tab in the background
    const transaction = database.transaction(STORES, mode, { durability: "strict" });
    const committed = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    const [result] = await Promise.all([work(...STORES.map((name) => transaction.objectStore(name))), committed]);
    return result;
  }
}

/** @param {IDBObjectStore} trays @param {number} id @param {Partial<Tray>} changes */
async function change(trays, id, changes) {
  const tray = await resultOf(trays.get(id));
  if (!tray) return [];
  trays.put({ ...tray, ...changes });
  return [id];
}

/** @param {IDBObjectStore[]} stores @param {number[]} ids */
function erase(stores, ids) {
  for (const store of stores) for (const id of ids) store.delete(id);
  return ids;
}
