// The open chat: what is sent, what is saved, and what happens when a request fails.

import * as api from "../api.js";
import * as draft from "../composer/draft.js";
import { stopRecording } from "../composer/recorder.js";
import { byId, delay } from "../dom.js";
import { uploadOf } from "../files/uploads.js";
import { inspect, isInspected, refresh } from "../inspector/inspector.js";
import { setRequestSource } from "../inspector/snippet-dialog.js";
import { showProblem } from "../problem.js";
import { currentSettings } from "../settings.js";
import { tabStorage, warnNotSaved } from "../storage.js";
import { showTurns } from "./messages.js";
import { apply, compactFilmstrips, hasOutput, newReply } from "./reply.js";
import { attachmentsOf, buildRequest, explain } from "./request.js";
import { loadChat, newChat, saveChat } from "./saved-chats.js";

const SAVE_MS = 1000; // while a reply streams, or a tool's result is typed
const LEAVING_MS = 5000;
const FINISH_REASONS = ["stop", "tool_calls", "length"];
let chat = newChat();
let running = null;
let opening = Promise.resolve();
let saveTimer = null;
let leftAt = Number.NEGATIVE_INFINITY;

const isGone = (file) => uploadOf(file).state !== "ready";
const filesOf = (turns) => turns.flatMap(attachmentsOf).map(({ file }) => file);
const lastAsked = () => chat.turns.findLastIndex((turn) => turn.question);

const actions = {
  edit: () => draft.edit(lastAsked(), chat.turns[lastAsked()].question),
  regenerate: () => run((signal) => ask(chat.turns.at(-1), chat.turns.length - 1, signal)),
  sendResults: (results) => run((signal) => ask({ results }, chat.turns.length, signal)),
};

function show() {
  inspect(chat.turns.at(-1)?.reply);
  showTurns(chat.turns, actions);
}

async function save() {
  clearTimeout(saveTimer);
  saveTimer = null;
  tabStorage.set("chat", chat.id);
  await saveChat(chat).catch(warnNotSaved);
  tabStorage.set("chat", chat.id);
}

function saveSoon() {
  saveTimer ??= setTimeout(save, SAVE_MS);
}

function setRunning(work) {
  const hadFocus = document.activeElement === byId("stop");
  running = work;
  document.body.classList.toggle("running", Boolean(work));
  byId("stop").hidden = !work;
  byId("send").ariaDisabled = Boolean(work);
  // The button that began or ended the work is gone, and took the focus with it.
  const isLost =
    hadFocus ||
    !document.activeElement.checkVisibility() ||
    document.activeElement === document.body;
  if (isLost && matchMedia("(hover: hover)").matches) byId("prompt").focus();
}

/** One piece of work at a time, which Stop can end. */
async function run(work) {
  if (running) return;
  const controller = new AbortController();
  const onError = ({ message, transient, waitS }) => {
    if (controller.signal.aborted) return;
    showProblem(message, transient ? { waitS, retry: () => run(work) } : {});
  };
  const done = opening.then(() => work(controller.signal)).catch(onError);
  showProblem("");
  setRunning({ controller, done });
  await done;
  setRunning(null);
}

export async function stop() {
  running?.controller.abort();
  await running?.done;
}

export function send() {
  return run(async (signal) => {
    await stopRecording();
    const question = await draft.whenReady(signal);
    if (draft.isEmpty()) return;
    const at = draft.editedTurn() ?? chat.turns.length;
    const putBack = draft.take();
    await ask({ question }, at, signal).catch((error) => {
      putBack(); // nothing was answered, so the message returns to where it can be changed
      throw error;
    });
  });
}

/** Asks for a reply in place of the turns from `at` on. If it throws, the chat is as it was. */
async function ask({ question, results }, at, signal) {
  const earlier = chat.turns;
  const reply = newReply(currentSettings());
  const turns = [...earlier.slice(0, at), { question, results, reply }];
  const { request, parts, leftOut } = buildRequest(turns, reply.settings, isGone);
  Object.assign(reply, { parts, leftOut });
  const unsent = filesOf(turns).filter((file) => !file.sent);
  for (const file of unsent) file.sent = true;
  chat.turns = turns;
  const view = showTurns(turns, actions);
  inspect(reply);
  save();
  try {
    await stream(request, reply, view, signal);
    reply.state = "finished";
  } catch (error) {
    // Firefox fails a page's requests as it leaves, and lets it run on for a moment.
    if (performance.now() - leftAt < LEAVING_MS) await delay(LEAVING_MS);
    const problem = signal.aborted ? "Stopped." : await diagnose(error, parts);
    // A reply that is stopped at once stays as unfinished, unless it would replace a better one.
    if (!hasOutput(reply) && !(signal.aborted && at === earlier.length)) {
      for (const file of unsent) file.sent = false;
      chat.turns = earlier;
      show();
      await save();
      throw Object.assign(new Error(problem), { transient: error.transient, waitS: error.waitS });
    }
    Object.assign(reply, { state: "unfinished", problem });
  }
  compactFilmstrips(turns.map((turn) => turn.reply));
  refresh(reply);
  await save();
  await view.end();
}

async function stream(request, reply, view, signal) {
  const began = performance.now();
  for await (const event of api.chat(request, signal)) {
    const [name] = event;
    apply(reply, event, (performance.now() - began) / 1000);
    saveSoon();
    if (name === "data") view.showText();
    else view.showReport();
    if (name === "spans") refresh(reply);
    if (["plan", "overview", "filmstrip"].includes(name) && isInspected(reply)) inspect(reply);
  }
  if (!FINISH_REASONS.includes(reply.finishReason)) {
    throw new Error(`The backend ended the reply early (${reply.finishReason ?? "no reason"}).`);
  }
}

/** Returns an error in the page's words. For a missing file, that takes finding all that are. */
async function diagnose(error, parts) {
  if (error.code !== "file_not_found") return explain(error, parts);
  const files = Object.values(parts).map(({ file }) => file);
  await Promise.all(files.map((file) => uploadOf(file).check()));
  const gone = files.filter(isGone).map((file) => file.name);
  if (!gone.length) return explain(error, parts);
  const [has, it] = gone.length > 1 ? ["have", "them"] : ["has", "it"];
  return `${gone.join(", ")} ${has} expired. Attach ${it} again, or go on without ${it}.`;
}

/** Opens a saved chat, or with no id, a new one. */
export async function openChat(id) {
  await stop();
  if (saveTimer) await save();
  draft.cancelEdit();
  showProblem("");
  opening = replaceChat(id);
}

/** Leaves a chat that is about to be deleted, if it is the open one. */
export async function leaveChat(id) {
  if (id === chat.id) await openChat();
}

async function replaceChat(id) {
  const saved = id && (await loadChat(id).catch(warnNotSaved));
  const left = filesOf(chat.turns).map(uploadOf);
  chat = saved || newChat();
  inspect(null); // or it would keep a player whose file is about to be released
  for (const upload of left) upload.release();
  for (const { reply } of chat.turns) {
    if (reply.state !== "running") continue;
    Object.assign(reply, { state: "unfinished", problem: "The page was left during this reply." });
  }
  tabStorage.set("chat", chat.id);
  show();
}

setRequestSource((reply) => {
  const turns = chat.turns.slice(0, chat.turns.findIndex((turn) => turn.reply === reply) + 1);
  return buildRequest(turns, reply.settings, isGone);
});
byId("messages").addEventListener("input", saveSoon);
document.addEventListener("visibilitychange", () => saveTimer && save());
addEventListener("beforeunload", () => {
  leftAt = performance.now();
  if (saveTimer) save();
});
opening = replaceChat(tabStorage.get("chat"));
