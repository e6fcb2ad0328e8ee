// Connects the page's main controls. The modules that are only imported connect their own.

import { showChats } from "./chat/chat-list.js";
import { leaveChat, openChat, send, stop } from "./chat/conversation.js";
import { byId, singleClick } from "./dom.js";
import "./inspector/fleet.js";
import "./composer/intake.js";

byId("send").onclick = singleClick(send);
byId("stop").onclick = singleClick(stop);
byId("new-chat").onclick = () => openChat();
byId("open-chats").onclick = () => showChats(openChat, leaveChat);
byId("enter-key").onclick = () => {
  byId("settings").showModal();
  byId("key").focus();
};
byId("prompt").onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") {
    stop();
  } else if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    send();
  }
};
