// A reply as plain data, which a stream's events build up and a saved chat keeps. No DOM.

const MAX_FILMSTRIPS = 16; // in a chat: each is up to some megabytes, and is saved with it

/** `state` is running, finished or unfinished. `settings` are those that it was asked with. */
export function newReply(settings) {
  const written = { content: "", reasoning: "", calls: [], results: [] };
  const reported = { steps: {}, spans: {}, filmstrips: {}, parts: {}, leftOut: [] };
  return { state: "running", settings, ...written, ...reported };
}

export const hasOutput = (reply) => Boolean(reply.content || reply.reasoning || reply.calls.length);

/** The plan of the answer, or until there is one, that of a search's overview. */
export const planOf = (reply) => reply.plan ?? reply.overview;

export const piecesOf = (plan, part) =>
  [...(plan?.media ?? []), ...(plan?.text ?? [])].filter((piece) => piece.part === part);

export const videoOf = (plan, part) => piecesOf(plan, part).find(({ kind }) => kind === "video");

/** Applies one event of `api.chat`, which came `elapsedS` after the request was sent. */
export function apply(reply, [name, value], elapsedS) {
  if (name === "data") applyChunk(reply, value, elapsedS);
  else if (name === "progress") reply.steps[value.step] = value;
  else if (name === "spans") reply.spans[value.part] = value.spans;
  else if (name === "filmstrip") reply.filmstrips[value.part] = value.frames;
  else if (name === "plan" || name === "overview") {
    Object.assign(reply, { [name]: value, filmstrips: {} });
  }
}

function applyChunk(reply, chunk, elapsedS) {
  reply.report = chunk.gateway ?? reply.report;
  reply.usage = chunk.usage ?? reply.usage;
  for (const { delta, finish_reason: reason } of chunk.choices) {
    reply.finishReason = reason ?? reply.finishReason;
    reply.reasoning += delta.reasoning ?? delta.reasoning_content ?? "";
    reply.content += delta.content ?? "";
    for (const { index: _, ...call } of delta.tool_calls ?? []) reply.calls.push(call);
    if (hasOutput(reply)) reply.firstS ??= elapsedS;
    if (delta.content || delta.tool_calls) reply.thoughtS ??= elapsedS - reply.firstS;
  }
}

/** The reply's notes: those that tell of a loss, and the others. */
export function notesOf(reply) {
  const losses = reply.plan?.losses ?? [];
  const all = (reply.report ?? reply.plan)?.notes ?? [];
  return { losses, others: all.filter((note) => !losses.includes(note)) };
}

/** Makes equal filmstrips one object, which is saved once, and drops the oldest of too many. */
export function compactFilmstrips(replies) {
  const distinct = [];
  const isSame = (a, b) =>
    a.length === b.length &&
    a.every((frame, at) => Object.keys(frame).every((key) => frame[key] === b[at][key]));
  for (const { filmstrips } of replies.toReversed()) {
    for (const [part, frames] of Object.entries(filmstrips)) {
      const known = distinct.find((other) => other === frames || isSame(other, frames));
      if (known) filmstrips[part] = known;
      else if (distinct.length < MAX_FILMSTRIPS) distinct.push(frames);
      else delete filmstrips[part];
    }
  }
}
