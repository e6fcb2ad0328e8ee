// The fleet's health, and the models to choose from, kept fresh while the page is in view.

import * as api from "../api.js";
import { byId, el } from "../dom.js";
import { onKeyChange, savedModel } from "../settings.js";
import { count } from "../units.js";

const EVERY_MS = 2000;
const UNLIMITED = 999; // vLLM's default
let shown = "";

async function watchFleet() {
  if (!document.hidden) await refresh();
  setTimeout(watchFleet, EVERY_MS);
}

async function refresh() {
  try {
    const fleet = await api.backends();
    if (shown === JSON.stringify(fleet)) return;
    byId("fleet").replaceChildren(...fleet.backends.map(row));
    byId("queue").textContent = fleet.queued ? `${count(fleet.queued)} waiting` : "";
    offer((await api.models()).data.map((model) => model.id));
    shown = JSON.stringify(fleet);
    byId("needs-key").hidden = true;
  } catch (error) {
    shown = "";
    byId("needs-key").hidden = error.status !== 401;
    byId("fleet").replaceChildren(el("li.error", error.message));
  }
}

function offer(names) {
  const select = byId("model");
  const chosen = select.value || savedModel();
  if (names.join("\n") === [...select.options].map((option) => option.value).join("\n")) return;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

function row(backend) {
  const limits = Object.entries(backend.limits ?? {}).filter(([, most]) => most > 0);
  const facts = [
    backend.max_model_len && `${count(backend.max_model_len)} tokens`,
    ...limits.map(([kind, most]) => (most < UNLIMITED ? `${kind} ×${most}` : kind)),
    backend.fallback && "fallback",
  ];
  const load = backend.in_flight ? `, ${count(backend.in_flight)} running` : "";
  return el(
    "li",
    el("b.name", el(`i.${backend.state}`), backend.name),
    el("span.why", backend.limits ? facts.filter(Boolean).join(" · ") : "It has not been reached."),
    el("span.faint.figure", backend.state + load),
  );
}

onKeyChange(refresh);
watchFleet();
