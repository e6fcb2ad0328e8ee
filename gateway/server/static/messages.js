// The conversation as it is shown.

import { byId, count, el } from "./dom.js";

const scroller = byId("scroller");
const NEAR_END_PX = 80;

/** Follows the end of the conversation, unless the reader has scrolled away from it. */
function following(change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

function add(node) {
  byId("messages").append(node);
  scroller.scrollTop = scroller.scrollHeight;
  return node;
}

export function showUser(text, attachments) {
  const files = attachments.length > 0 && el("ul.files", attachments.map((each) => each.chip));
  return add(el("article.user", files, text && el("p.text", text)));
}

export class Answer {
  message = { role: "assistant", content: "" };
  report = null;
  #began = performance.now();
  #firstS = null;
  #usage = null;
  #cutOff = false;
  #status = el("p.status", "Preparing");
  #thought = el("details.thought", { hidden: true, open: true }, el("summary", "Thinking"), el("p.text"));
  #text = el("p.text.answer");
  node = add(el("article.assistant", { ariaBusy: "true" }, this.#status, this.#thought, this.#text));

  waitFor(backend) {
    this.#status.textContent = `Waiting for ${backend}`;
  }

  feed(chunk) {
    this.report = chunk.gateway ?? this.report;
    this.#usage = chunk.usage ?? this.#usage;
    for (const { delta, finish_reason } of chunk.choices) {
      this.#cutOff ||= finish_reason === "length";
      const thought = delta.reasoning ?? delta.reasoning_content;
      if (!(thought || delta.content || delta.tool_calls)) continue;
      this.#firstS ??= this.#elapsed();
      following(() => {
        this.#status.remove();
        if (thought) this.#think(thought);
        else this.#foldThought();
        if (delta.content) this.#text.append(delta.content);
      });
      this.message.content += delta.content ?? "";
      for (const { index, ...call } of delta.tool_calls ?? []) (this.message.tool_calls ??= []).push(call);
    }
  }

  #think(text) {
    const body = this.#thought.lastChild;
    this.#thought.hidden = false;
    body.append(text);
    body.scrollTop = body.scrollHeight;
    this.message.reasoning = (this.message.reasoning ?? "") + text;
  }

  #foldThought() {
    const summary = this.#thought.firstChild;
    if (summary.textContent !== "Thinking") return;
    summary.textContent = `Thought for ${(this.#elapsed() - this.#firstS).toFixed(1)} s`;
    this.#thought.open = false;
  }

  #elapsed() {
    return (performance.now() - this.#began) / 1000;
  }

  /** `onResults` gets the tool messages, once a result has been typed for every call. */
  end({ problem, onInspect, onResults }) {
    const usage = this.#usage;
    const facts = [
      this.report?.backend,
      usage && `${count(usage.prompt_tokens)} tokens in, ${count(usage.completion_tokens)} out`,
      this.#firstS !== null && `first token in ${this.#firstS.toFixed(1)} s`,
      this.#cutOff && "cut off at the token limit",
    ];
    following(() => {
      this.#status.remove();
      this.#foldThought();
      this.node.normalize();
      this.node.ariaBusy = "false";
      if (this.message.tool_calls) this.node.append(callsForm(this.message.tool_calls, onResults));
      if (problem) this.node.append(el("p.error", { role: "alert" }, problem));
      const inspect = el("button.link", { onclick: onInspect }, "Inspect");
      this.node.append(el("footer.faint", facts.filter(Boolean).join(" · "), inspect));
    });
  }
}

function callsForm(calls, onResults) {
  const inputs = calls.map((call) =>
    el("input", { required: true, placeholder: "Its result", ariaLabel: `Result of ${call.function.name}` }),
  );
  const cards = calls.map(({ function: { name, arguments: values } }, at) =>
    el("div.call", el("code.name", name), el("pre", values), inputs[at]),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    onResults(calls.map((call, at) => ({ role: "tool", tool_call_id: call.id, content: inputs[at].value })));
  };
  return el("form.calls", { onsubmit }, el("fieldset", cards, el("button", "Send results")));
}

/** Results can only follow their calls directly. */
export function lockCalls() {
  const open = [...document.querySelectorAll(".calls fieldset:enabled")];
  open.forEach((fieldset) => (fieldset.disabled = true));
  return () => open.forEach((fieldset) => (fieldset.disabled = false));
}
