// A chat's turns as they are shown.

import { action, byId, el } from "../dom.js";
import { chip } from "../files/chips.js";
import { ReplyView } from "./reply-view.js";
import { scrollToEnd } from "./scrolling.js";

const shown = []; // each turn, with its `question` node and its reply's `view`

/** Makes the page show these turns, and returns the last one's view. `actions` also has `edit`. */
export function showTurns(turns, actions) {
  const changed = shown.findIndex(({ turn }, at) => turn !== turns[at]);
  for (const { question, view } of changed < 0 ? [] : shown.splice(changed)) {
    question?.remove();
    view.remove();
  }
  for (const turn of turns.slice(shown.length)) {
    const question = turn.question && questionNode(turn.question, actions);
    const view = new ReplyView(turn.reply, shown.at(-1)?.turn.reply, actions);
    byId("messages").append(...[question, view.node].filter(Boolean));
    shown.push({ turn, question, view });
  }
  const lastAsked = shown.findLast(({ question }) => question);
  for (const each of shown) {
    const isLast = each === shown.at(-1);
    each.question?.classList.toggle("last", each === lastAsked);
    each.view.node.classList.toggle("last", isLast);
    // Results can only follow their calls directly.
    each.view.node.querySelector(".calls fieldset")?.toggleAttribute("disabled", !isLast);
  }
  scrollToEnd();
  return shown.at(-1)?.view;
}

function questionNode({ text, attachments }, { edit }) {
  const files =
    attachments.length > 0 &&
    el(
      "ul.files",
      attachments.map((each) => chip(each)),
    );
  const button = action("Edit", edit);
  button.classList.add("last-only");
  return el("article.user", { ariaLabel: "You" }, files, text && el("p.text", text), button);
}
