// The form's settings, which the next photos are sent with. They outlast a reload.
import { $, notify } from "./common.js";

/** @import { Settings } from "./trays.js" */

const STORAGE_KEY = "soyops-counting-settings";
const model = $("model", HTMLSelectElement);
const [field, groundWidth, tile] = ["field", "ground-width", "tile"].map((id) => $(id, HTMLInputElement));

/** @returns {Settings} */
const entered = () => ({ model: model.value, field: field.value.trim(), groundWidth: groundWidth.valueAsNumber || null, tile: tile.checked });

/** Null where one is wrong, and the page then says which. */
export function checkedSettings() {
  if (groundWidth.validity.valid) return entered();
  notify(`Ground width must be empty, or from ${groundWidth.min} to ${Number(groundWidth.max).toLocaleString("en")} metres.`);
  groundWidth.focus();
  return null;
}

/** @param {string[]} names */
export function offerModels(names) {
  if (!names.length || names.join() === [...model.options].map(({ value }) => value).join()) return;
  const chosen = model.value;
  model.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  $("settings").hidden = false;
}

export function restoreSettings() {
  $("settings").onsubmit = (event) => event.preventDefault();
  $("settings").oninput = () => {
    notify("");
    localStorage.setItem(STORAGE_KEY, JSON.stringify(entered()));
  };
  /** @type {Settings | null} */
  const stored = JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "null");
  if (!stored) return;
  offerModels([stored.model]);
  [field.value, groundWidth.value, tile.checked] = [stored.field, String(stored.groundWidth ?? ""), stored.tile];
}
