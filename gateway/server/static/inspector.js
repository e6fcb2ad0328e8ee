// What the gateway did with one request: its media, its tokens, its route and its notes.

import { byId, clock, count, el } from "./dom.js";
import { filmstrip } from "./filmstrip.js";
import { asCurl, asPython } from "./snippets.js";

const blank = [...byId("inspector").children];

export const clearInspector = () => byId("inspector").replaceChildren(...blank);

/** `turn` has the request, its files' names by id, and the plan and report as far as they came. */
export function inspect(turn) {
  const { plan, report } = turn;
  const notes = (report ?? plan)?.notes ?? [];
  const sections = [
    plan && mediaSection(turn),
    plan && routeSection(plan, report),
    notes.length > 0 && section("Notes", el("ul.notes", notes.map((note) => el("li", named(note, turn))))),
    el("section.row", copyButton("curl", asCurl, turn), copyButton("Python", asPython, turn)),
  ];
  byId("inspector").replaceChildren(...sections.filter(Boolean));
}

/** With each file's name in place of the path of its part. */
export function named(text, { request, names }) {
  return text.replace(/messages\[(\d+)\]\.content\[(\d+)\]/g, (path, message, part) => {
    return names[request.messages[message]?.content[part]?.file?.file_id] ?? path;
  });
}

const section = (title, ...children) => el("section", el("h2", title), ...children);

function mediaSection(turn) {
  const { plan } = turn;
  const pieces = [...plan.media, ...plan.text];
  if (!pieces.length) return section("What the model gets", el("p.faint", "Text alone, with no media."));
  const files = [...new Set(pieces.map((piece) => piece.part))].map((part) => {
    const own = pieces.filter((piece) => piece.part === part);
    const video = own.find((piece) => piece.filmstrip);
    return el("div.item", el("h3", el("span.name", named(part, turn)), el("span.faint", summary(own))), video && filmstrip(video));
  });
  return section("What the model gets", tokenBars(plan, sum(pieces, "tokens")), files);
}

const sum = (pieces, key) => pieces.reduce((total, piece) => total + piece[key], 0);

function summary(pieces) {
  const words = {
    video: () => "video",
    audio: (own) => `${clock(sum(own, "duration_s"))} of sound`,
    image: ([first, ...rest]) => (first.page || rest.length ? `${rest.length + 1} as images` : `${first.width}×${first.height}`),
    text: () => "text",
  };
  const kinds = Object.entries(words).map(([kind, say]) => {
    const own = pieces.filter((piece) => piece.kind === kind);
    return own.length > 0 && `${say(own)}: ${count(sum(own, "tokens"))}`;
  });
  return `${kinds.filter(Boolean).join(" · ")} tokens`;
}

function tokenBars(plan, after) {
  const before = plan.tokens_before;
  const bar = (label, tokens) => {
    const fill = el(`i.${label}`);
    fill.style.width = `${(100 * tokens) / Math.max(before, after)}%`;
    return [el("span.faint", label), el("div.bar", fill), el(`b.${label}`, count(tokens))];
  };
  const saved = Math.floor(100 * (1 - after / before));
  const estimated = !plan.tokens_exact || plan.text.length > 0;
  return el(
    "div.tokens",
    el("p", el("strong", saved > 0 ? `${saved}% fewer tokens` : `${count(after)} tokens`), estimated && el("span.faint", " estimated")),
    bar("before", before),
    bar("after", after),
  );
}

const firstSentence = (refusal) => refusal.replace(/^\S+: /, "").split(/(?<=\.) /)[0];

function routeSection(plan, report) {
  const row = (name, kind, why, figure) =>
    el(`li.${kind}`, el("b.name", name), el("span.faint.figure", figure), el("span.why", why));
  const chosen = (candidate) => candidate.backend === plan.backend;
  const candidates = plan.candidates.toSorted((a, b) => chosen(b) - chosen(a));
  const moved = report && report.backend !== plan.backend;
  return section(
    "Route",
    moved && el("p.moved", `${report.backend} answered, since the fleet changed after this plan was made. Its media may have been fitted otherwise.`),
    el(
      "ul.rows.route",
      candidates.map((each) => row(each.backend, chosen(each) ? "chosen" : "passed", each.why, `about ${each.expected_s.toFixed(1)} s`)),
      plan.refused.map((each) => row(each.backend, "passed", firstSentence(each.why), "cannot take it")),
    ),
  );
}

function copyButton(language, write, turn) {
  const onclick = async () => {
    const dialog = byId("snippet");
    const text = write(turn, new URL("v1", location).href);
    // There is no clipboard on plain HTTP beyond localhost, so the text is shown as well.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    dialog.querySelector("h2").textContent = copied ? `Copied as ${language}` : `Copy this ${language}`;
    dialog.querySelector("pre").textContent = text;
    dialog.showModal();
    if (!copied) getSelection().selectAllChildren(dialog.querySelector("pre"));
  };
  return el("button", { onclick }, `Copy as ${language}`);
}
