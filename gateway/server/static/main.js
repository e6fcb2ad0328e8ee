// The conversation: what is sent, and what happens when it fails.

import * as api from "./api.js";
import * as attachments from "./attachments.js";
import { byId } from "./dom.js";
import { watchFleet } from "./fleet.js";
import { clearInspector, inspect, named } from "./inspector.js";
import { Answer, lockCalls, showUser } from "./messages.js";
import { stopRecording, toggleRecording } from "./recorder.js";
import { apiKey, requestFields, systemPrompt } from "./settings.js";

const prompt = byId("prompt");
let history = [];
let sent = []; // the attachments in `history`
let running = null;

function complain(message) {
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
}

/** One piece of work at a time, which Stop can end. */
async function run(work) {
  if (running) return;
  const controller = new AbortController();
  complain("");
  [byId("send").hidden, byId("stop").hidden] = [true, false];
  const done = work(controller.signal).catch((error) => controller.signal.aborted || complain(error.message));
  running = { controller, done };
  await done;
  [running, byId("send").hidden, byId("stop").hidden] = [null, false, true];
  prompt.focus();
}

async function sendMessage(signal) {
  await stopRecording();
  if (!prompt.value.trim() && !attachments.anyWaiting()) return;
  const files = await attachments.take(signal);
  const text = prompt.value.trim();
  const parts = files.map(({ id }) => ({ type: "file", file: { file_id: id } }));
  const content = files.length ? [...parts, ...(text ? [{ type: "text", text }] : [])] : text;
  const bubble = showUser(text, files);
  prompt.value = "";
  try {
    await answer([{ role: "user", content }], files, signal);
  } catch (error) {
    // Nothing was answered, so the message goes back to where it can be changed.
    attachments.putBack(files);
    bubble.remove();
    prompt.value = [text, prompt.value].filter(Boolean).join("\n");
    throw error;
  }
}

/** Throws if the model wrote nothing. A reply that broke later stays, with its error. */
async function answer(added, files, signal) {
  const system = systemPrompt() ? [{ role: "system", content: systemPrompt() }] : [];
  const request = { ...requestFields(), messages: [...system, ...history, ...added] };
  const names = Object.fromEntries([...sent, ...files].map(({ id, name }) => [id, name]));
  const turn = { request, names, keyed: Boolean(apiKey()) };
  const reply = new Answer();
  const unlockCalls = lockCalls();
  let problem = null;
  try {
    // A proxy may give up on a slow plan, which has no keep-alives. The chat has them.
    turn.plan = await api.plan(request, signal).catch((error) => {
      if (!(error.status >= 500)) throw error;
    });
    inspect(turn);
    reply.waitFor(turn.plan?.backend ?? "the model");
    for await (const chunk of api.chat(request, signal)) reply.feed(chunk);
  } catch (error) {
    problem = signal.aborted ? "Stopped." : named(error.message, turn);
    if (!(reply.message.content || reply.message.reasoning || reply.message.tool_calls)) {
      reply.node.remove();
      unlockCalls();
      throw new Error(problem);
    }
  }
  history.push(...added, reply.message);
  sent.push(...files);
  turn.report = reply.report;
  inspect(turn);
  const onResults = (results) => run((next) => answer(results, [], next));
  reply.end({ problem, onInspect: () => inspect(turn), onResults });
}

async function stop() {
  running?.controller.abort();
  await running?.done;
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  run(sendMessage);
};
prompt.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  run(sendMessage);
};
byId("sample").onclick = () =>
  run(async (signal) => {
    const video = await (await fetch("static/sample.mp4", { signal })).blob();
    attachments.attach(new File([video], "sample.mp4", { type: video.type }));
    prompt.value ||= "What happens in this video?";
  });
byId("stop").onclick = stop;
byId("record").onclick = () => toggleRecording().catch((error) => complain(error.message));
byId("new-chat").onclick = async () => {
  await stop();
  sent.forEach(attachments.release);
  [history, sent] = [[], []];
  byId("messages").replaceChildren();
  clearInspector();
  complain("");
  prompt.focus();
};
watchFleet();
