// What the gateway did with one request: its media, its tokens and its route.

import { piecesOf, planOf, videoOf } from "../chat/reply.js";
import { withNames } from "../chat/request.js";
import { action, byId, el, fill } from "../dom.js";
import { Player } from "../files/player.js";
import { isRecording, openFile } from "../files/viewer.js";
import { clock, count } from "../units.js";
import { Filmstrip } from "./filmstrip.js";
import { snippetButtons } from "./snippet-dialog.js";

const blank = [...byId("inspector").children];
const narrow = matchMedia("(max-width: 860px)");
let shown = null;
const notesSection = el("section");
let items = new Map(); // by part: its `file`, `player` and `filmstrip`
let opener = null;

export const isInspected = (reply) => reply === shown;

/** Shows a reply as far as it has come, or with none, the first view. */
export function inspect(reply) {
  const earlier = items;
  [shown, items] = [reply, new Map()];
  if (!reply) return void fill(byId("inspector"), blank);
  const plan = planOf(reply);
  fill(
    byId("inspector"),
    mediaSection(reply, plan, earlier),
    reply.plan && routeSection(reply.plan),
    notesSection,
    el("section.row", snippetButtons(reply)),
  );
  refresh(reply);
}

/** Updates a reply's spans and notes in place, so that a strip stays where it was scrolled to. */
export function refresh(reply) {
  if (!isInspected(reply)) return;
  for (const [part, { filmstrip }] of items) filmstrip?.timeline.showSpans(reply.spans[part]);
  const notes = (reply.report ?? planOf(reply))?.notes ?? [];
  const lines = notes.map((note) => el("li", withNames(note, reply.parts)));
  fill(notesSection, el("h2", "Notes"), el("ul.notes", lines)).hidden = !notes.length;
}

/** Shows a reply and moves the focus there. On a phone the inspector then covers the chat. */
export function reveal(reply = shown) {
  if (!isInspected(reply)) inspect(reply);
  opener = document.activeElement;
  // In the history, so that a phone's own way back works too.
  if (narrow.matches && !history.state?.inspecting) history.pushState({ inspecting: true }, "");
  followHistory();
  byId(narrow.matches ? "back" : "inspector").focus();
}

export function seek(reply, part, seconds) {
  if (narrow.matches) reveal(reply);
  else if (!isInspected(reply)) inspect(reply);
  const { player } = items.get(part);
  player.seek(seconds);
  player.load();
  player.node.scrollIntoView({ block: "nearest" });
}

function followHistory() {
  const isOpen = document.body.classList.toggle("inspecting", Boolean(history.state?.inspecting));
  if (isOpen || !narrow.matches) return;
  for (const { player } of items.values()) player?.media.pause();
  opener?.focus({ preventScroll: true });
}

function goBack() {
  if (history.state?.inspecting) history.back();
  else opener?.focus();
}

const section = (title, ...children) => el("section", el("h2", title), ...children);
const sum = (pieces, key) => pieces.reduce((total, piece) => total + piece[key], 0);

function mediaSection(reply, plan, earlier) {
  const untilPlanned = reply.overview ? "The search's overview" : "What the model gets";
  const title = reply.plan ? "What the model got" : untilPlanned;
  const parts = Object.keys(reply.parts);
  if (!parts.length) return section(title, el("p.faint", "Text alone, with no media."));
  const tokens = plan ? sum([...plan.media, ...plan.text], "tokens") : 0;
  // The latest message's files come first, since the reply is most likely about those.
  const message = (part) => Number(/\d+/.exec(part));
  const ordered = parts.toSorted((a, b) => message(b) - message(a));
  const files = ordered.map((part) => item(reply, part, earlier.get(part)));
  return section(title, tokens > 0 && tokenBars(plan, tokens), files);
}

/** One attachment. A player that is showing the same file goes on playing. */
function item(reply, part, earlier) {
  const attachment = reply.parts[part];
  const { file } = attachment;
  const plan = planOf(reply);
  const [pieces, video, frames] = [
    piecesOf(plan, part),
    videoOf(plan, part),
    reply.filmstrips[part],
  ];
  const kept = earlier?.file.key === file.key ? earlier : {};
  const player = isRecording(file) ? (kept.player ?? new Player(file)) : null;
  const isSame = kept.video === video && kept.frames === frames;
  const build = () => (video && player ? new Filmstrip(attachment, video, frames, player) : null);
  const filmstrip = isSame ? kept.filmstrip : build();
  items.set(part, { file, player, filmstrip, video, frames });
  const view = !player && action("View", () => openFile(file, { pieces }), `View ${file.name}`);
  const fate = pieces.length
    ? el("span.faint", summary(pieces))
    : reply.plan && el("span.loss", "not sent");
  return el(
    "div.item",
    el("h3", el("span.name", file.name), view, fate),
    player?.node,
    filmstrip?.node,
  );
}

function summary(pieces) {
  const words = {
    video: () => "video",
    audio: (own) => `${clock(sum(own, "duration_s"))} of sound`,
    image: ([first, ...rest]) =>
      first.page || rest.length ? `${rest.length + 1} as images` : `${first.width}×${first.height}`,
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
    const length = el(`i.${label}`);
    length.style.width = `${(100 * tokens) / Math.max(before, after)}%`;
    return [el("span.faint", label), el("div", length), el(`b.${label}`, count(tokens))];
  };
  const saved = Math.floor(100 * (1 - after / before));
  const headline = el("strong", saved > 0 ? `${saved}% fewer tokens` : `${count(after)} tokens`);
  const estimated = (!plan.tokens_exact || plan.text.length > 0) && el("span.faint", " estimated");
  return el("div.tokens", el("p", headline, estimated), bar("before", before), bar("after", after));
}

const firstSentence = (refusal) => refusal.replace(/^\S+: /, "").split(/(?<=\.) /)[0];

function routeSection(plan) {
  const row = (name, kind, why, figure) =>
    el(`li.${kind}`, el("b.name", name), el("span.faint.figure", figure), el("span.why", why));
  const chosen = (candidate) => candidate.backend === plan.backend;
  const candidates = plan.candidates
    .toSorted((a, b) => chosen(b) - chosen(a))
    .map((each) =>
      row(
        each.backend,
        chosen(each) ? "chosen" : "passed",
        each.why,
        `about ${each.expected_s.toFixed(1)} s`,
      ),
    );
  const refused = plan.refused.map((each) =>
    row(each.backend, "passed", firstSentence(each.why), "cannot take it"),
  );
  return section("Route", el("ul.rows.route", candidates, refused));
}

addEventListener("popstate", followHistory);
followHistory();
byId("open-inspector").onclick = () => reveal();
byId("back").onclick = goBack;
byId("inspector").parentElement.onkeydown = (event) => {
  if (event.key === "Escape") goBack();
};
