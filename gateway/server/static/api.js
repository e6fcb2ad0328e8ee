// The gateway's public routes. URLs are relative, so a proxy may serve the page under any path.

import { apiKey } from "./settings.js";

const UPLOAD_LIFETIME_S = 24 * 3600;
const UNREACHABLE = "The gateway cannot be reached.";

const authorization = () => (apiKey() ? { authorization: `Bearer ${apiKey()}` } : {});

async function call(path, { body, ...options } = {}) {
  const request = { headers: authorization(), ...options };
  if (body) {
    Object.assign(request, { method: "POST", body: JSON.stringify(body) });
    request.headers["content-type"] = "application/json";
  }
  const response = await fetch(path, request).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  throw failure(await response.json().catch(() => null), response.status);
}

function failure(body, status) {
  let message = body?.error?.message ?? `The gateway answered ${status}.`;
  if (status === 401) message = `${apiKey() ? message : "The gateway needs an API key."} Enter a key under Settings.`;
  return Object.assign(new Error(message), { status });
}

const json = async (path, options) => (await call(path, options)).json();

export const models = () => json("v1/models");
export const backends = () => json("v1/gateway/backends", { signal: AbortSignal.timeout(5000) });
export const plan = (body, signal) => json("v1/gateway/plan?filmstrip=true", { body, signal });

/** A failure needs no word: the file expires by itself. */
export const discard = (id) =>
  call(`v1/files/${id}`, { method: "DELETE", keepalive: true }).catch(() => {});

/** XMLHttpRequest, because fetch reports no progress. */
export function upload(file, onProgress, signal) {
  const send = (lifetime) =>
    new Promise((resolve, reject) => {
      const form = new FormData();
      if (lifetime) form.set("expires_after[seconds]", lifetime);
      form.set("file", file);
      const request = new XMLHttpRequest();
      request.open("POST", "v1/files");
      for (const header of Object.entries(authorization())) request.setRequestHeader(...header);
      request.responseType = "json";
      request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
      request.onerror = () => reject(new Error("The upload failed. Is it a file, and is the gateway up?"));
      request.onabort = () => reject(signal.reason);
      request.onload = () => {
        if (request.status === 200) resolve(request.response);
        // The operator keeps files for less time than that.
        else if (lifetime && request.response?.error?.param?.startsWith("expires")) resolve(send());
        else reject(failure(request.response, request.status));
      };
      signal.addEventListener("abort", () => request.abort());
      request.send(form);
    });
  return send(UPLOAD_LIFETIME_S);
}

/** Yields the reply's chunks. A stream that breaks is an error, never a short answer. */
export async function* chat(request, signal) {
  const body = { ...request, stream: true, stream_options: { include_usage: true } };
  const response = await call("v1/chat/completions", { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read; !(read = await reader.read()).done; ) {
    const events = (pending + read.value).split("\n\n");
    pending = events.pop();
    for (const event of events.filter((text) => text.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw failure(chunk);
      yield chunk;
    }
  }
  throw new Error("The connection broke before the reply had ended.");
}
