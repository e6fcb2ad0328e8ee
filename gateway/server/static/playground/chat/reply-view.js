// One reply as it is shown, while it streams and after.

import { action, copyButton, delay, el, fill } from "../dom.js";
import { reveal, seek } from "../inspector/inspector.js";
import { sentFrames, Timeline } from "../inspector/timeline.js";
import { Steps } from "../steps.js";
import { count } from "../units.js";
import { linkReferences } from "./links.js";
import { Markdown } from "./markdown.js";
import { hasOutput, notesOf, planOf, videoOf } from "./reply.js";
import { withNames } from "./request.js";
import { following } from "./scrolling.js";

const PAINT_MS = 30;
const REST_RATIO = 2; // of a paint's own time, so that the page always has time for input
const PAINT_CHARS = 4000; // a burst of text is spread over several paints
const CUT_OFF =
  "The reply was cut off at the token limit. Ask it to go on, or raise Most tokens in Settings.";

export class ReplyView {
  #reply;
  #earlierNotes;
  #actions;
  #steps = null;
  #timelines = new Map();
  #painting = null;
  #painted = { reasoning: 0, content: 0 };
  #texts;
  #notes = el("div.reply-notes");
  #search = el("div.search");
  #thought = el(
    "details.thought",
    { hidden: true },
    el("summary"),
    el("div.text.markdown", { tabIndex: 0 }),
  );
  #answer = el("div.answer.markdown");
  node = el(
    "article.assistant",
    { ariaLabel: "Reply" },
    this.#search,
    this.#thought,
    this.#answer,
    this.#notes,
  );

  /** `actions` has `regenerate` and `sendResults`. `previous` is the reply before this one. */
  constructor(reply, previous, actions) {
    [this.#reply, this.#actions] = [reply, actions];
    this.#earlierNotes = previous ? notesOf(previous).others : [];
    const link = (piece, before) => linkReferences(piece, reply, before);
    this.#texts = {
      reasoning: new Markdown(this.#thought.lastChild, link),
      content: new Markdown(this.#answer, link),
    };
    if (reply.state === "running") {
      this.#steps = new Steps();
      this.node.prepend(this.#steps.node);
      this.node.ariaBusy = "true";
    }
    this.showReport();
    if (reply.state !== "running") this.#showEnd();
  }

  /** Shows what the gateway has reported: the steps, a search's spans and the notes. */
  showReport() {
    const reply = this.#reply;
    const searching = reply.overview && !reply.steps.windows && "Asking the model where to look";
    following(() => {
      this.#steps?.update(
        reply.steps,
        reply.plan ? `Waiting for ${reply.plan.backend}` : searching || "Working",
      );
      this.#showSearch();
      this.#showNotes();
    });
  }

  /** Shows new text soon. Resolves once all that has come is shown. */
  showText() {
    this.#painting ??= this.#paintAll();
    return this.#painting;
  }

  async end() {
    // A hidden tab's timers are slow, and nobody would see it stall.
    if (!document.hidden) await this.showText();
    this.showReport();
    following(() => this.#showEnd());
  }

  remove() {
    this.#steps?.remove();
    this.node.remove();
  }

  async #paintAll() {
    const isBehind = (name) => this.#painted[name] < this.#reply[name].length;
    do {
      const began = performance.now();
      following(() => this.#paint(PAINT_CHARS));
      const restMs = Math.max(PAINT_MS, REST_RATIO * (performance.now() - began));
      await delay(restMs);
    } while (Object.keys(this.#texts).some(isBehind));
    this.#painting = null;
  }

  #paint(mostChars, isWhole = false) {
    const reply = this.#reply;
    if (hasOutput(reply) || isWhole) this.#steps?.remove();
    const reasoning = this.#thought.lastChild;
    for (const [name, markdown] of Object.entries(this.#texts)) {
      const length = Math.min(reply[name].length, this.#painted[name] + mostChars);
      if (length === this.#painted[name] && !isWhole) continue;
      this.#painted[name] = length;
      const update = () => markdown.update(reply[name].slice(0, length), isWhole);
      if (name === "reasoning" && !isWhole) following(update, reasoning);
      else update();
    }
    const isThinking = reply.thoughtS === undefined && !isWhole;
    const took = reply.thoughtS === undefined ? "" : ` for ${reply.thoughtS.toFixed(1)} s`;
    const title = isThinking ? "Thinking" : `Thought${took}`;
    this.#thought.hidden = !reply.reasoning.trim();
    // It opens and folds by itself once each, so that the reader's own choice stands.
    if (this.#thought.firstChild.textContent === title) return;
    this.#thought.firstChild.textContent = title;
    this.#thought.open = isThinking;
  }

  #showSearch() {
    const reply = this.#reply;
    const shown = reply.overview?.media.filter(({ kind }) => kind === "video") ?? [];
    for (const part of new Set([
      ...shown.map((video) => video.part),
      ...Object.keys(reply.spans),
    ])) {
      const video = videoOf(reply.overview, part) ?? videoOf(planOf(reply), part);
      if (video && !this.#timelines.has(part)) {
        const attachment = reply.parts[part];
        const timeline = new Timeline(attachment, video, sentFrames(video), (time) =>
          seek(reply, part, time),
        );
        const title = `Search of ${attachment.file.name}: the overview, and above it the spans examined`;
        this.#timelines.set(part, timeline);
        this.#search.append(el("p.faint", title), timeline.node);
      }
      this.#timelines.get(part)?.showSpans(reply.spans[part]);
    }
  }

  /** Every loss is shown with every reply. Any other note is shown only when it is new. */
  #showNotes() {
    const { parts, leftOut } = this.#reply;
    const { losses, others } = notesOf(this.#reply);
    const gone = leftOut.map((name) => `${name}: it has expired, so it was left out.`);
    const lost = [...gone, ...losses.map((note) => withNames(note, parts))];
    const fresh = others.filter((note) => !this.#earlierNotes.includes(note));
    const list = (notes) =>
      el(
        "ul",
        notes.map((note) => el("li", note)),
      );
    fill(
      this.#notes,
      lost.length > 0 && el("div.losses", el("b", "The model did not get all of it"), list(lost)),
      fresh.length > 0 && el("div.faint", list(fresh.map((note) => withNames(note, parts)))),
    );
  }

  #showEnd() {
    const reply = this.#reply;
    const { regenerate, sendResults } = this.#actions;
    const isFinished = reply.state === "finished";
    this.#paint(Number.POSITIVE_INFINITY, true);
    this.node.ariaBusy = "false";
    this.node.classList.toggle("unfinished", !isFinished);
    const again = action(isFinished ? "Regenerate" : "Retry", regenerate);
    again.classList.add("last-only");
    const copy = reply.content && copyButton("Copy reply", () => reply.content.trim());
    const facts = el("span.faint", factsOf(reply));
    const ending = [
      isFinished && reply.calls.length > 0 && callsForm(reply, sendResults),
      isFinished && reply.finishReason === "length" && el("p.loss", CUT_OFF),
      isFinished &&
        !reply.content.trim() &&
        !reply.calls.length &&
        el("p.loss", "The model wrote no answer."),
      !isFinished && unfinished(reply),
      el(
        "footer",
        copy,
        again,
        action("Inspect", () => reveal(reply)),
        facts,
      ),
    ];
    this.node.append(...ending.filter(Boolean));
  }
}

function unfinished({ problem }) {
  const left = "This reply is unfinished, so it is left out of later turns.";
  return el("p", el("span.error", { role: "alert" }, problem), " ", el("span.faint", left));
}

function factsOf({ report, plan, usage, firstS }) {
  const facts = [
    (report ?? plan)?.backend,
    usage && `${count(usage.prompt_tokens)} tokens in, ${count(usage.completion_tokens)} out`,
    firstS !== undefined && `first token in ${firstS.toFixed(1)} s`,
  ];
  return facts.filter(Boolean).join(" · ");
}

/** What is typed goes into the reply's `results`, so that it outlasts a failure. */
function callsForm({ calls, results }, sendResults) {
  const cards = calls.map(({ function: { name, arguments: values } }, at) => {
    const input = el("textarea", { rows: 2, required: true, value: results[at] ?? "" });
    Object.assign(input, { placeholder: "Its result", ariaLabel: `Result of ${name}` });
    input.oninput = () => {
      results[at] = input.value;
    };
    return el("div.call", el("code.name", name), el("pre", values), input);
  });
  const onsubmit = (event) => {
    event.preventDefault();
    sendResults(
      calls.map(({ id }, at) => ({ role: "tool", tool_call_id: id, content: results[at] })),
    );
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey))
      event.currentTarget.requestSubmit();
  };
  return el(
    "form.calls",
    { onsubmit, onkeydown },
    el("fieldset", cards, el("button", "Send results")),
  );
}
