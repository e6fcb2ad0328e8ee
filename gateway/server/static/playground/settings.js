// The settings, kept in the browser. Whatever is left blank is left to the gateway.

import { byId } from "./dom.js";
import { browserStorage, tabStorage } from "./storage.js";

const form = byId("settings").querySelector("form");
const { key, remember, system, tools, prefer, max_tokens: maxTokens } = form.elements;
const controls = { system, tools, prefer, maxTokens, thinking: byId("thinking") };
const saved = JSON.parse(browserStorage.get("settings") ?? "{}");

export const apiKey = () => key.value.trim();
export const onKeyChange = (listener) => key.addEventListener("change", listener);
export const savedModel = () => saved.model;

/** The system prompt, whether to search videos, and the other fields of a chat request. */
export function currentSettings() {
  const fields = {
    model: byId("model").value || undefined,
    max_tokens: maxTokens.value ? Number(maxTokens.value) : undefined,
    tools: parseTools(tools.value),
    enable_thinking: controls.thinking.value ? controls.thinking.value === "true" : undefined,
    gateway: prefer.value ? { prefer: prefer.value } : undefined,
  };
  return { system: system.value.trim(), search: byId("search").checked, fields };
}

function parseTools(text) {
  try {
    return text.trim() ? [JSON.parse(text)].flat() : undefined;
  } catch (error) {
    throw new Error(`The tools are not valid JSON (${error.message}). Mend them in Settings.`);
  }
}

function save(name, value) {
  // Read again, since another tab may have changed other settings.
  const latest = JSON.parse(browserStorage.get("settings") ?? "{}");
  saved[name] = value;
  browserStorage.set("settings", JSON.stringify({ ...latest, [name]: value }));
}

function saveKey() {
  tabStorage.set("key", apiKey());
  browserStorage.set("key", remember.checked ? apiKey() : "");
}

for (const [name, control] of Object.entries(controls)) {
  control.value = saved[name] ?? "";
  control.addEventListener("input", () => save(name, control.value));
}
byId("search").checked = saved.search ?? false;
byId("search").oninput = (event) => save("search", event.target.checked);
byId("model").oninput = (event) => save("model", event.target.value);
key.value = tabStorage.get("key") ?? browserStorage.get("key") ?? "";
remember.checked = Boolean(apiKey()) && browserStorage.get("key") === apiKey();
key.oninput = remember.oninput = saveKey;
byId("open-settings").onclick = () => byId("settings").showModal();
