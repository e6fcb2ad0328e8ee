// The chats that this browser keeps, in IndexedDB: a filmstrip is too large for localStorage.

import { newId } from "../storage.js";
import { attachmentsOf } from "./request.js";

export const MAX_CHATS = 50;
const STORES = ["chats", "summaries"]; // a list reads only the second
const TITLE_CHARS = 80;
let database;

function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** Runs `work` on both stores. Resolves to its result once that is on disk. */
async function transaction(mode, work) {
  if (!database) {
    const opening = indexedDB.open("omni-gateway", 1);
    opening.onupgradeneeded = () => {
      for (const name of STORES) opening.result.createObjectStore(name, { keyPath: "id" });
    };
    database = result(opening);
  }
  const begun = (await database).transaction(STORES, mode);
  const ended = new Promise((resolve, reject) => {
    begun.oncomplete = resolve;
    begun.onabort = () => reject(begun.error);
  });
  const [value] = await Promise.all([
    work(...STORES.map((name) => begun.objectStore(name))),
    ended,
  ]);
  return value;
}

const newestFirst = async (summaries) =>
  (await result(summaries.getAll())).sort((a, b) => b.savedAt - a.savedAt);

export const newChat = () => ({ id: newId(), turns: [] });
export const listChats = () => transaction("readonly", (_, summaries) => newestFirst(summaries));
export const loadChat = (id) => transaction("readonly", (chats) => result(chats.get(id)));

export const deleteChat = (id) =>
  transaction("readwrite", (...stores) => stores.map((store) => store.delete(id)));

/** If another tab has changed the chat, this one gets a new id, so that neither loses a turn. */
export function saveChat(chat) {
  if (!chat.turns.length) return deleteChat(chat.id);
  return transaction("readwrite", async (chats, summaries) => {
    const known = await newestFirst(summaries);
    const stored = known.find(({ id }) => id === chat.id);
    if (stored && stored.revision > (chat.revision ?? 0)) chat.id = newId();
    chat.revision = (chat.revision ?? 0) + 1;
    chats.put(chat);
    summaries.put(summaryOf(chat));
    for (const { id } of known.filter(({ id }) => id !== chat.id).slice(MAX_CHATS - 1)) {
      for (const store of [chats, summaries]) store.delete(id);
    }
  });
}

function summaryOf({ id, revision, turns }) {
  const files = turns.flatMap(attachmentsOf).map(({ file }) => file);
  const title = (turns[0].question.text || files[0].name).slice(0, TITLE_CHARS);
  return { id, revision, title, savedAt: Date.now(), fileIds: files.map((file) => file.id) };
}
