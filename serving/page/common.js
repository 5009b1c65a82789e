// Names come from users, so they only ever enter a page as text.
export const $ = (id) => document.getElementById(id);

export const element = (name, properties = {}, ...children) => {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
};

export function svgElement(name, attributes = {}) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return made;
}

export function notify(message) {
  $("notice").textContent = message;
  $("notice").hidden = !message;
}

export async function request(path, { json, ...options } = {}) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (json) [headers["Content-Type"], options.body] = ["application/json", JSON.stringify(json)];
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The service cannot be reached. Check the connection, and try again.");
  });
  $("unlock").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(key ? "That is not the service's key." : "");
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `The service answered ${response.status}. Try again.` }));
  const message = Array.isArray(detail) ? detail.map((fault) => fault.msg).join(" ") : detail;
  throw Object.assign(new Error(message), { status: response.status });
}

export const call = async (path, options) => (await request(path, options)).json();

export function onUnlock(then) {
  $("unlock").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("key", $("key").value.trim());
    then();
  };
}
