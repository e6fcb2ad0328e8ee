// The buttons that copy a reply's request as a program, and the dialog that shows what they copied.

import { byId, copy, el } from "../dom.js";
import { apiKey } from "../settings.js";
import { asCurl, asPython, KEY_VARIABLE } from "./snippets.js";

let requestOf = null;

/** `rebuild` returns the request of a reply, for copying. */
export function setRequestSource(rebuild) {
  requestOf = rebuild;
}

export const snippetButtons = (reply) => [
  snippetButton("curl", asCurl, reply),
  snippetButton("Python", asPython, reply),
];

function snippetButton(language, write, reply) {
  const onclick = async () => {
    const dialog = byId("snippet");
    const { request, parts } = requestOf(reply);
    const text = write(request, new URL("v1", location).href, Boolean(apiKey()));
    const copied = await copy(text);
    const expiries = Object.values(parts).map(({ file }) => file.expiresAt);
    const until = new Date(Math.min(...expiries)).toLocaleString();
    const hints = [
      apiKey() && `Set ${KEY_VARIABLE} to your key first.`,
      expiries.length > 0 &&
        `It names your uploads by id, so it runs in any folder until ${until}.`,
    ];
    dialog.querySelector("h2").textContent = copied
      ? `Copied as ${language}`
      : `Copy this ${language}`;
    dialog.querySelector("p").textContent = hints.filter(Boolean).join(" ");
    dialog.querySelector("pre").textContent = text;
    dialog.showModal();
    if (!copied) getSelection().selectAllChildren(dialog.querySelector("pre"));
  };
  return el("button", { onclick }, `Copy as ${language}`);
}
