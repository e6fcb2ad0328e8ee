// The message that is being written. Its files upload at once, so they are prepared while you type.

import { byId } from "../dom.js";
import { chip } from "../files/chips.js";
import { aborted, startUpload, uploadOf } from "../files/uploads.js";
import { tabStorage } from "../storage.js";

const prompt = byId("prompt");
let attachments = [];
// While a sent message is edited: its place in the chat, and the draft that was set aside for it.
let editing = null;

export const isEmpty = () => !prompt.value.trim() && !attachments.length;
export const editedTurn = () => editing?.turn;

function save() {
  tabStorage.set("draft", JSON.stringify({ text: prompt.value, attachments, editing }));
}

function show(draft) {
  [prompt.value, attachments, editing] = [draft.text, [], draft.editing ?? null];
  byId("attachments").replaceChildren();
  byId("editing").hidden = !editing;
  draft.attachments.forEach(add);
  save();
}

function add(attachment) {
  const upload = uploadOf(attachment.file);
  const onRemove = () => {
    attachments = attachments.filter((other) => other !== attachment);
    node.remove();
    if (!attachment.file.sent) upload.release();
    save();
    prompt.focus();
  };
  const node = chip(attachment, { onRemove, onChange: save });
  upload.addEventListener("change", () => upload.isPending || save());
  attachments.push(attachment);
  byId("attachments").append(node);
}

export function attach(file, how) {
  add({ file: startUpload(file, how), typed: {} });
  save();
}

export function suggest(text) {
  prompt.value ||= text;
  save();
}

/** Resolves to the message once its files are uploaded. Throws if one cannot be used. */
export async function whenReady(signal) {
  const uploads = () => attachments.map(({ file }) => uploadOf(file));
  const pending = () => uploads().find((upload) => upload.isPending);
  try {
    for (let next = pending(); next; next = pending()) {
      byId("sending").hidden = false;
      await Promise.race([aborted(signal), next.settled]);
      signal.throwIfAborted();
    }
  } finally {
    byId("sending").hidden = true;
  }
  const faulty = uploads().find((upload) => upload.state !== "ready");
  if (faulty) {
    const what = faulty.state === "expired" ? "has expired" : "cannot be sent";
    const remedy = faulty.canRetry ? "Retry its upload, or remove it." : "Remove it to go on.";
    throw new Error(`${faulty.record.name} ${what}. ${remedy}`);
  }
  return { text: prompt.value.trim(), attachments };
}

/** Empties the composer. Returns a function that puts the message back, before any newer draft. */
export function take() {
  const taken = { text: prompt.value, attachments, editing };
  show(editing?.setAside ?? { text: "", attachments: [] });
  return () => {
    const newer = { text: prompt.value, attachments };
    if (taken.editing) return show({ ...taken, editing: { ...taken.editing, setAside: newer } });
    const text = [taken.text, newer.text].filter(Boolean).join("\n");
    return show({ text, attachments: [...taken.attachments, ...newer.attachments] });
  };
}

/** Puts a sent message in the composer. The chat keeps it until its replacement is sent. */
export function edit(turn, question) {
  const setAside = editing?.setAside ?? { text: prompt.value, attachments };
  const copies = question.attachments.map(({ file, typed }) => ({ file, typed: { ...typed } }));
  show({ text: question.text, attachments: copies, editing: { turn, setAside } });
  prompt.focus();
}

export function cancelEdit() {
  if (editing) show(editing.setAside);
  prompt.focus();
}

show(JSON.parse(tabStorage.get("draft")) ?? { text: prompt.value, attachments });
prompt.addEventListener("input", save);
byId("cancel-edit").onclick = cancelEdit;
