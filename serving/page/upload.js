// Sending one photo. `fetch` does not report an upload's progress, so it cannot tell a slow one from a stalled one.
import { accepted, keyHeaders, ServiceError, UNREACHABLE } from "./common.js";

/**
 * Gives up when nothing has moved for `silentSeconds`, however long the whole takes.
 * @param {string} path @param {Blob} photo
 * @param {{signal: AbortSignal, silentSeconds: number, onProgress: (share: number) => void}} options
 */
export async function upload(path, photo, { signal, silentSeconds, onProgress }) {
  signal.throwIfAborted();
  const [request, headers] = [new XMLHttpRequest(), keyHeaders()];
  request.open("POST", path);
  for (const [name, value] of headers) request.setRequestHeader(name, value);
  let [timer, hasStalled] = [0, false];
  const keepWaiting = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      hasStalled = true;
      request.abort();
    }, 1000 * silentSeconds);
  };
  request.upload.onprogress = ({ loaded, total }) => {
    keepWaiting();
    onProgress(total ? loaded / total : 1);
  };
  request.onprogress = keepWaiting;
  signal.onabort = () => request.abort();
  await new Promise((resolve) => {
    request.onloadend = resolve;
    keepWaiting();
    request.send(photo);
  });
  clearTimeout(timer);
  signal.throwIfAborted();
  if (hasStalled) throw new ServiceError(`Nothing came back for ${silentSeconds} seconds.`, 408);
  if (!request.status) throw new ServiceError(UNREACHABLE, 0);
  return (await accepted(new Response(request.responseText, { status: request.status }), headers)).json();
}
