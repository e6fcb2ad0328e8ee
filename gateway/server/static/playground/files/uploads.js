// A file on its way to the gateway, or stored there. Its `record` is what a saved chat keeps of it.

import * as api from "../api.js";
import { onKeyChange } from "../settings.js";
import { browserStorage, newId } from "../storage.js";

const LIFETIME_S = 24 * 3600;
const MAX_WAITS = 3; // for a key's limit, before an upload counts as failed
const LARGE_BYTES = 20e6;
const PREVIEW_PX = 128;
const known = new Map();
// One at a time: the browser has few connections, and a key may allow few requests.
let lastInLine = Promise.resolve();

/** `state` is queued, uploading, waiting, ready, failed, unusable or expired. Emits "change". */
class Upload extends EventTarget {
  state = "ready";
  share = 0;
  problem = "";
  settled = Promise.resolve();
  #file;
  #url;
  #cancel = new AbortController();
  #expiry;

  constructor(record, file) {
    super();
    this.record = record;
    this.#file = file;
    known.set(record.key, this);
  }

  get isPending() {
    return ["queued", "uploading", "waiting"].includes(this.state);
  }

  get canRetry() {
    return Boolean(this.#file) && ["failed", "expired"].includes(this.state);
  }

  /** A URL of the content that needs no download first, if there is one. */
  get url() {
    if (this.#file) this.#url ??= URL.createObjectURL(this.#file);
    return this.#url ?? (this.state === "ready" ? api.contentUrl(this.record.id) : null);
  }

  async download(onShare) {
    let bytes = 0;
    const onBytes = (more) => {
      bytes += more;
      onShare(bytes / this.record.bytes);
    };
    const content = await api.downloadFile(this.record.id, onBytes).catch(this.#noticeLoss);
    this.#file = new File([content], this.record.name, { type: this.record.type });
  }

  /** Uploads the file, when its turn comes. */
  start() {
    this.#set("queued");
    lastInLine = this.settled = lastInLine.then(() =>
      this.#send().catch((error) => this.#set("failed", error.message)),
    );
  }

  /** Asks whether the gateway still has the file. If it cannot say, nothing changes. */
  async check() {
    if (!this.record.id || !["ready", "expired"].includes(this.state)) return;
    await api
      .describeFile(this.record.id)
      .then(() => this.#setReady(), this.#noticeLoss)
      .catch(() => {});
  }

  /** Frees the browser's copy. The gateway's goes too, unless a chat has used it. */
  release() {
    this.#cancel.abort();
    clearTimeout(this.#expiry);
    URL.revokeObjectURL(this.#url);
    known.delete(this.record.key);
    if (this.record.id && !this.record.sent) api.deleteFile(this.record.id);
  }

  /** Takes the picture for its chip, and a recording's length, from an element that has loaded. */
  measure(media) {
    const width = media.videoWidth ?? media.naturalWidth;
    const height = media.videoHeight ?? media.naturalHeight;
    if (Number.isFinite(media.duration)) this.record.durationS = media.duration;
    if (width) {
      const scale = PREVIEW_PX / Math.max(width, height);
      const sides = { width: Math.ceil(width * scale), height: Math.ceil(height * scale) };
      const canvas = Object.assign(document.createElement("canvas"), sides);
      canvas.getContext("2d").drawImage(media, 0, 0, canvas.width, canvas.height);
      this.record.preview = canvas.toDataURL("image/webp", 0.7);
    }
    this.#set(this.state, this.problem);
  }

  async #send() {
    const { signal } = this.#cancel;
    await this.#file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => Promise.reject(new Error("It is a folder, or it has been moved or changed.")));
    for (let waits = 0; ; waits++) {
      try {
        // A browser reads a refusal only after it has sent the whole file.
        if (this.record.bytes > LARGE_BYTES) await api.checkKey();
        return this.#accept(await this.#post(signal));
      } catch (error) {
        if (error.status !== 429 || !error.waitS || waits === MAX_WAITS) throw error;
        this.#set("waiting", `Waiting ${error.waitS} s for the key's limit`);
        await aborted(AbortSignal.any([signal, AbortSignal.timeout(1000 * error.waitS)]));
      }
    }
  }

  #post(signal) {
    const onProgress = (share) => {
      this.share = share;
      this.#set("uploading");
    };
    onProgress(0);
    const lifetimeS = browserStorage.get("brief-retention") ? null : LIFETIME_S;
    return api.uploadFile(this.#file, lifetimeS, onProgress, signal).catch((error) => {
      if (!(lifetimeS && error.param?.startsWith("expires"))) throw error;
      // The operator keeps files for less than a day. Remembered, so that only one goes twice.
      browserStorage.set("brief-retention", "true");
      return api.uploadFile(this.#file, null, onProgress, signal);
    });
  }

  #accept({ id, kind, status, status_details: fault, created_at, expires_at }) {
    // By this machine's clock, which may not agree with the gateway's.
    const expiresAt = Date.now() + 1000 * (expires_at - created_at);
    Object.assign(this.record, { id, kind: kind ?? this.record.kind, expiresAt, fault });
    if (expires_at - created_at > LIFETIME_S) browserStorage.set("brief-retention", "");
    if (status === "error") this.#set("unusable", fault);
    else this.#setReady();
  }

  #setReady() {
    clearTimeout(this.#expiry);
    const leftMs = this.record.expiresAt - Date.now();
    if (leftMs > 0) this.#expiry = setTimeout(() => this.check(), Math.min(leftMs, 2 ** 31 - 1));
    this.#set("ready");
  }

  #noticeLoss = (error) => {
    if (error.code === "file_not_found") this.#set("expired");
    throw error;
  };

  #set(state, problem = "") {
    Object.assign(this, { state, problem });
    this.dispatchEvent(new Event("change"));
  }
}

export const aborted = (signal) =>
  new Promise((resolve) =>
    signal.aborted ? resolve() : signal.addEventListener("abort", resolve),
  );

/** Starts to upload a file, and returns its record. The gateway may correct its `kind`. */
export function startUpload(file, { spoken = false } = {}) {
  const { name, size: bytes, type } = file;
  const kind = /^(image|video|audio)\//.exec(type)?.[1];
  const upload = new Upload({ key: newId(), name, bytes, type, kind, spoken }, file);
  upload.start();
  if (kind) {
    // Many files that the gateway takes are beyond a browser. Those get no preview.
    const media = document.createElement(kind === "image" ? "img" : "video");
    media.onload = media.onloadeddata = () => {
      upload.measure(media);
      media.removeAttribute("src");
      media.load?.();
    };
    media.preload = "auto";
    media.src = upload.url;
  }
  return upload.record;
}

/** The upload that a record stands for. One from an earlier visit is checked with the gateway. */
export function uploadOf(record) {
  if (known.has(record.key)) return known.get(record.key);
  const upload = new Upload(record, null);
  if (!record.id) {
    Object.assign(upload, { state: "failed", problem: "The page was left during its upload." });
  } else if (record.fault) {
    Object.assign(upload, { state: "unusable", problem: record.fault });
  } else {
    upload.check();
  }
  return upload;
}

// A file belongs to the key that uploaded it, so a draft's files go again under a new one.
onKeyChange(() => {
  for (const upload of known.values()) {
    upload.check().then(() => upload.canRetry && !upload.record.sent && upload.start());
  }
});
