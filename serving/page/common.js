// What both pages use: making elements, and calling the service with its key.

/** A call that failed. `status` is 0 when no answer came. */
export class ServiceError extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * The element with this id, as in `$("notice")` or `$("key", HTMLInputElement)`.
 * @template {Element} [T=HTMLElement]
 * @param {string} id @param {new () => T} [type] @returns {T}
 */
export function $(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof (type ?? Element))) throw new Error(`The page has no #${id} of that type.`);
  return /** @type {T} */ (/** @type {Element} */ (found));
}

/**
 * @template {keyof HTMLElementTagNameMap} Name
 * @param {Name} name @param {Partial<HTMLElementTagNameMap[Name]>} properties @param {(Node | string | number)[]} children
 */
export function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children.map((child) => (typeof child === "number" ? String(child) : child)));
  return /** @type {HTMLElementTagNameMap[Name]} */ (made);
}

/**
 * @template {keyof SVGElementTagNameMap} Name
 * @param {Name} name @param {Record<string, string | number>} attributes
 */
export function svgElement(name, attributes = {}) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, String(value));
  return made;
}

/** @param {number} count @param {string} noun */
export const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

/** @param {string} message */
export function notify(message) {
  $("notice").textContent = message;
  $("notice").hidden = !message;
}

export const UNREACHABLE = "The service cannot be reached. Check the connection, and try again.";

/** A header holds bytes, and the service compares them with the key's UTF-8. */
export function keyHeaders() {
  const key = sessionStorage.getItem("key");
  return new Headers(key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {});
}

/** @typedef {RequestInit & {json?: unknown}} Options */

/** Throws a ServiceError unless the service agrees. @param {string} path @param {Options} options */
export async function request(path, { json, ...options } = {}) {
  const headers = keyHeaders();
  if (json) {
    headers.set("Content-Type", "application/json");
    options.body = JSON.stringify(json);
  }
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ServiceError(UNREACHABLE, 0);
  });
  return accepted(response, headers);
}

/** The service names an option as `ground_width`, and the page as "Ground width". @param {string} fault */
const inPageWords = (fault) => fault.replace(/^([a-z])([a-z_]*)/, (_, first, rest) => first.toUpperCase() + rest.replaceAll("_", " "));

/** The response, unless it is a refusal. @param {Response} response @param {Headers} headers those of the request */
export async function accepted(response, headers) {
  $("unlock").hidden = response.status !== 401;
  if (response.status === 401) throw new ServiceError(headers.has("Authorization") ? "That is not the service's key." : "Enter the service's key to go on.", 401);
  if (response.ok) return response;
  const { detail = `The service answered ${response.status}. Try again.` } = await response.json().catch(() => ({}));
  const message = response.status === 422 ? inPageWords(detail) : detail;
  throw new ServiceError(message, response.status);
}

/** @param {string} path @param {Options} [options] @returns {Promise<any>} */
export const call = async (path, options) => (await request(path, options)).json();

/** @param {() => unknown} then */
export function onUnlock(then) {
  $("unlock").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("key", $("key", HTMLInputElement).value.replace(/\p{Cc}/gu, "").trim());
    then();
  };
}
