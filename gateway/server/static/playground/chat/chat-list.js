// The dialog that lists the saved chats, to open or delete one.

import * as api from "../api.js";
import { action, byId, el, fill } from "../dom.js";
import { warnNotSaved } from "../storage.js";
import { deleteChat, listChats, MAX_CHATS } from "./saved-chats.js";

const dialog = byId("chats");
const WHEN = { dateStyle: "medium", timeStyle: "short" };

/** `open` gets a chat's id. `leave` gets that of one about to be deleted, and may be async. */
export async function showChats(open, leave) {
  const chats = await listChats().catch((error) => warnNotSaved(error) ?? []);
  const row = ({ id, title, savedAt }) => {
    const onOpen = () => {
      dialog.close();
      open(id);
    };
    const onDelete = async () => {
      if (!confirm(`Delete “${title}” and its uploads?`)) return;
      await leave(id);
      await remove(id);
      await showChats(open, leave);
      dialog.querySelector("button").focus();
    };
    const when = el("span.faint", new Date(savedAt).toLocaleString(undefined, WHEN));
    return el("li", action(title, onOpen), when, action("Delete", onDelete, `Delete ${title}`));
  };
  fill(dialog.querySelector("ul"), chats.map(row));
  dialog.querySelector("p").textContent = chats.length
    ? `The latest ${MAX_CHATS} are kept, in this browser alone.`
    : "There are none yet.";
  if (!dialog.open) dialog.showModal();
}

async function remove(id) {
  const chats = await listChats();
  const own = chats.find((chat) => chat.id === id)?.fileIds ?? [];
  const shared = chats.flatMap((chat) => (chat.id === id ? [] : chat.fileIds));
  await deleteChat(id);
  for (const file of new Set(own)) if (!shared.includes(file)) api.deleteFile(file);
}
