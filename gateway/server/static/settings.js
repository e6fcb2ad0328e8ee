// The settings dialog, as fields of a chat request. Whatever is left blank is left to the gateway.

import { byId } from "./dom.js";

const fields = byId("settings").querySelector("form").elements;

export const apiKey = () => fields.key.value.trim();
export const systemPrompt = () => fields.system.value.trim();

const parsed = (control) => (control.value === "" ? undefined : JSON.parse(control.value));
const number = (control) => (control.value === "" ? undefined : Number(control.value));

function withoutBlanks(object) {
  const entries = Object.entries(object).filter(([, value]) => value !== undefined && value !== "");
  return entries.length ? Object.fromEntries(entries) : undefined;
}

function tools() {
  try {
    return fields.tools.value.trim() ? JSON.parse(fields.tools.value) : undefined;
  } catch (error) {
    throw new Error(`The tools in Settings are not valid JSON: ${error.message}`);
  }
}

export function requestFields() {
  const clip = { start_s: number(fields.start_s), end_s: number(fields.end_s) };
  const video = { fps: number(fields.fps), max_frames: number(fields.max_frames) };
  return withoutBlanks({
    model: byId("model").value,
    max_tokens: number(fields.max_tokens),
    tools: tools(),
    enable_thinking: parsed(byId("thinking")),
    gateway: withoutBlanks({
      video: withoutBlanks({ ...video, ...clip, prune: parsed(fields.prune) }),
      audio: withoutBlanks(clip),
      prefer: fields.prefer.value,
    }),
  });
}

byId("open-settings").onclick = () => byId("settings").showModal();
