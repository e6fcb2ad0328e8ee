// Files waiting to be sent. Each is uploaded at once, so it is being prepared while you type.

import * as api from "./api.js";
import { byId, el, size } from "./dom.js";

let waiting = [];

export function attach(file) {
  const cancel = new AbortController();
  const progress = el("progress", { value: 0, ariaLabel: "Upload" });
  const remove = el("button.remove", { type: "button", ariaLabel: `Remove ${file.name}` }, "×");
  const attachment = { name: file.name, bytes: file.size, url: URL.createObjectURL(file) };
  const label = el("span.label", el("span.name", file.name), el("span.faint", size(file.size)), progress);
  const chip = el("li.file", preview(file, attachment.url), label, remove);
  attachment.chip = chip;
  attachment.uploaded = api
    .upload(file, (share) => (progress.value = share), cancel.signal)
    .then((stored) => {
      attachment.id = stored.id;
      if (stored.status === "error") throw new Error(stored.status_details);
    })
    .catch((error) => {
      attachment.fault = error.message;
      label.append(el("span.error", error.message));
    })
    .finally(() => progress.remove());
  remove.onclick = () => {
    cancel.abort();
    waiting = waiting.filter((other) => other !== attachment);
    release(attachment);
  };
  waiting.push(attachment);
  byId("attachments").append(chip);
}

function preview(file, url) {
  const kind = file.type.split("/")[0];
  const badge = el("span.preview", /\.(\w{1,4})$/.exec(file.name)?.[1] ?? "file");
  const tag = { image: "img", video: "video" }[kind];
  if (!tag) return badge;
  // Many files that the gateway takes are beyond a browser.
  const shown = el(`${tag}.preview`, { src: url, alt: "", muted: true, preload: "metadata" });
  shown.onerror = () => shown.replaceWith(badge);
  return shown;
}

export const anyWaiting = () => waiting.length > 0;

/** The attachments, once they are all uploaded. They stay in the composer if one cannot be used. */
export async function take(signal) {
  const stopped = new Promise((resolve) => signal.addEventListener("abort", resolve));
  const uploading = () => waiting.filter((each) => !each.id && !each.fault);
  while (uploading().length) {
    await Promise.race([stopped, ...uploading().map((each) => each.uploaded)]);
    signal.throwIfAborted();
  }
  const faulty = waiting.find((each) => each.fault);
  if (faulty) throw new Error(`Remove ${faulty.name} to send this message.`);
  return waiting.splice(0);
}

export function putBack(attachments) {
  waiting.unshift(...attachments);
  byId("attachments").prepend(...attachments.map((each) => each.chip));
}

export function release(attachment) {
  attachment.chip.remove();
  URL.revokeObjectURL(attachment.url);
  if (attachment.id) api.discard(attachment.id);
}

const picker = byId("picker");
byId("attach").onclick = () => picker.click();
picker.onchange = () => {
  [...picker.files].forEach(attach);
  picker.value = "";
};

addEventListener("paste", (event) => {
  const files = [...event.clipboardData.files];
  // A spreadsheet's cells come as text and as a picture of them. A copied file has no HTML.
  if (!files.length || ["text/plain", "text/html"].every((type) => event.clipboardData.types.includes(type))) return;
  event.preventDefault();
  files.forEach(attach);
});

const holdsFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!holdsFiles(event)) return;
  event.preventDefault();
  byId("drop").hidden = false;
});
addEventListener("dragleave", (event) => {
  if (!event.relatedTarget) byId("drop").hidden = true;
});
addEventListener("drop", (event) => {
  byId("drop").hidden = true;
  if (!holdsFiles(event)) return;
  event.preventDefault();
  [...event.dataTransfer.files].forEach(attach);
});
