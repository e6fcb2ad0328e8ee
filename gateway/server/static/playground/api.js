// The gateway's public routes. URLs are relative, so a proxy may serve the page under any path.

import { apiKey } from "./settings.js";

const UNREACHABLE = "The gateway cannot be reached. Check that it is running, and try again.";
const BROKEN = "The connection to the gateway broke before the reply had ended.";
const QUICK_MS = 5000;

function authorization() {
  if (/[^ -~]/.test(apiKey())) {
    throw new Error("The API key has a character that no key has. Paste it again in Settings.");
  }
  return apiKey() ? { authorization: `Bearer ${apiKey()}` } : {};
}

/** An error that the same request may not get again. */
const transient = (message) => Object.assign(new Error(message), { transient: true });

function failure(body, status, retryAfter) {
  const { code, param, type, message: told } = body?.error ?? {};
  let message = told ?? `The gateway, or a proxy in front of it, answered ${status}.`;
  if (status === 401) {
    message = `${apiKey() ? message : "The gateway needs an API key."} Enter a key under Settings.`;
  }
  const waitS = Number(retryAfter) || undefined;
  const transient = type !== "invalid_request_error";
  return Object.assign(new Error(message), { status, code, param, waitS, transient });
}

async function call(path, { body, ...options } = {}) {
  const request = { headers: authorization(), ...options };
  if (body) {
    Object.assign(request, { method: "POST", body: JSON.stringify(body) });
    request.headers["content-type"] = "application/json";
  }
  const response = await fetch(path, request).catch((error) => {
    throw error.name === "AbortError" ? error : transient(UNREACHABLE);
  });
  if (response.ok) return response;
  const reason = await response.json().catch(() => null);
  throw failure(reason, response.status, response.headers.get("retry-after"));
}

const json = async (path, options) => (await call(path, options)).json();
const quickly = () => ({ signal: AbortSignal.timeout(QUICK_MS) });

export const models = () => json("v1/models", quickly());
export const backends = () => json("v1/gateway/backends", quickly());
export const describeFile = (id) => json(`v1/files/${id}`, quickly());
export const page = (id, number, signal) =>
  json(`v1/gateway/files/${id}/pages/${number}`, { signal });

/** A failure needs no word: the file expires by itself. */
export const deleteFile = (id) =>
  call(`v1/files/${id}`, { method: "DELETE", keepalive: true }).catch(() => {});

/** A URL that a player can read in ranges. Null with a key, which a player cannot send. */
export const contentUrl = (id) => (apiKey() ? null : `v1/files/${id}/content`);

export async function downloadFile(id, onBytes) {
  const transform = (chunk, out) => {
    onBytes(chunk.length);
    out.enqueue(chunk);
  };
  const { body } = await call(`v1/files/${id}/content`);
  return new Response(body.pipeThrough(new TransformStream({ transform }))).blob();
}

/** Throws what an upload would get for its key. This costs the key no request. */
export async function checkKey() {
  const response = await fetch("v1/files/none", { headers: authorization() }).catch(() => null);
  const limit = (what) => response?.headers.get(`x-ratelimit-${what}-requests`);
  if (response?.status === 401) throw failure(await response.json(), 401);
  if (limit("remaining") !== "0") return;
  const error = { message: "The key has used its requests for this minute." };
  throw failure({ error }, 429, Math.ceil(60 / limit("limit")));
}

/** Resolves to the file's object, with its `kind`. By XMLHttpRequest: fetch has no progress. */
export function uploadFile(file, lifetimeS, onProgress, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const form = new FormData();
    if (lifetimeS) form.set("expires_after[seconds]", lifetimeS);
    form.set("file", file);
    const request = new XMLHttpRequest();
    const header = (name) => request.getResponseHeader(name);
    request.open("POST", "v1/files");
    for (const pair of Object.entries(authorization())) request.setRequestHeader(...pair);
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onerror = () =>
      reject(transient("The connection broke, or the file is over a size limit."));
    request.onabort = () => reject(signal.reason ?? transient("The upload was interrupted."));
    request.onload = () => {
      const { response, status } = request;
      if (status === 200 && response)
        resolve({ ...response, kind: header("x-gateway-media-kind") });
      else reject(failure(response, status, header("retry-after")));
    };
    signal.addEventListener("abort", () => request.abort());
    request.send(form);
  });
}

export function chat(request, signal) {
  const body = { ...request, stream: true, stream_options: { include_usage: true } };
  return events("v1/chat/completions?progress=true&filmstrip=true", body, signal);
}

export function transcribe(id, signal) {
  const body = { file_id: id, stream: true, timestamp_granularities: ["segment"] };
  return events("v1/audio/transcriptions?progress=true", body, signal);
}

/** Yields `["data", chunk]`, or a comment's name and value. A stream that breaks is an error. */
async function* events(path, body, signal) {
  const response = await call(path, { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () =>
    reader.read().catch((error) => {
      throw signal.aborted ? error : transient(BROKEN);
    });
  let pending = "";
  for (let next = await read(); !next.done; next = await read()) {
    const lines = next.value.split("\n");
    lines[0] = pending + lines[0];
    pending = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      const head = /^(?:(data):|: (\w+)) (?=\{)/.exec(line);
      if (!head) continue;
      const value = JSON.parse(line.slice(head[0].length));
      if (value.error) throw failure(value);
      yield [head[1] ?? head[2], value];
    }
  }
  throw transient(BROKEN);
}
