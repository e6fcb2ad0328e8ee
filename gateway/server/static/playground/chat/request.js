// A chat's turns as a request, and the gateway's words about that request as the page's. No DOM.
//
// A turn is a `question` with its attachments, or the `results` of tool calls, and then a `reply`.

import { partOptions } from "../files/media-options.js";

const NO_ANSWER = { role: "assistant", content: "[This question was not answered.]" };
// An error about a file's content has its name in quotes after the path.
const PART = /(messages\[\d+\]\.content\[\d+\])(?:: "(?:[^"\\]|\\.)*"(?=: ))?/g;
const SEND_LESS = "Choose a clip or pages under an attachment's Options, or start a new chat.";
const REMEDIES = {
  context_length_exceeded: SEND_LESS,
  media_limit_exceeded: SEND_LESS,
  model_not_found: "Choose another model at the top of the page.",
  model_not_allowed: "Choose another model at the top of the page.",
  backend_error: "Fleet, in the inspector, shows each backend's state.",
  backend_unreachable: "Fleet, in the inspector, shows each backend's state.",
};

export const attachmentsOf = (turn) => turn.question?.attachments ?? [];

/**
 * Returns the `request` that asks for the last turn's reply, its attachments by the path of their
 * `parts`, and the names of the files that were `leftOut` because `isGone` said so.
 */
export function buildRequest(turns, { system, search, fields }, isGone) {
  const messages = system ? [{ role: "system", content: system }] : [];
  const [parts, leftOut] = [{}, []];
  const lastWithFiles = turns.findLastIndex((turn) => attachmentsOf(turn).length);
  const partOf = (attachment, at) => {
    const { file } = attachment;
    if (isGone(file)) {
      leftOut.push(file.name);
      return { type: "text", text: `[The file ${JSON.stringify(file.name)} has expired.]` };
    }
    parts[`messages[${messages.length}].content[${at}]`] = attachment;
    return { type: "file", file: { file_id: file.id, ...partOptions(attachment) } };
  };
  turns.forEach((turn, at) => {
    const files = attachmentsOf(turn).map(partOf);
    if (turn.question) {
      const { text } = turn.question;
      const content = files.length ? [...files, ...(text ? [{ type: "text", text }] : [])] : text;
      messages.push({ role: "user", content });
    } else {
      messages.push(...turn.results);
    }
    if (at === turns.length - 1) return;
    if (turn.reply.state === "finished") messages.push(assistantMessage(turn.reply));
    // Only an answered turn's media gives way to newer media, when a backend cannot take both.
    else if (files.length && at < lastWithFiles) messages.push(NO_ANSWER);
  });
  const request = { ...fields, messages };
  if (search && Object.values(parts).some(({ file }) => file.kind === "video")) {
    request.gateway = { ...fields.gateway, video: { search } };
  }
  return { request, parts, leftOut };
}

function assistantMessage({ content, reasoning, calls }) {
  const message = { role: "assistant", content };
  return {
    ...message,
    ...(reasoning && { reasoning }),
    ...(calls.length && { tool_calls: calls }),
  };
}

/** The text with each file's name in place of the path of its part. */
export function withNames(text, parts) {
  return text.replace(PART, (whole, path) => parts[path]?.file.name ?? whole);
}

/** An error's message, with its file's name and what to do about it on this page. */
export function explain(error, parts) {
  return [withNames(error.message, parts), REMEDIES[error.code]].filter(Boolean).join(" ");
}
