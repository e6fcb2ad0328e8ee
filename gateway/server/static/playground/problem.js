// The line above the composer that says what went wrong.

import { action, byId, el, fill } from "./dom.js";

let timer;

/** With `retry` there is a button for it, and with `waitS` a countdown until that may work. */
export function showProblem(message, { retry, waitS } = {}) {
  clearInterval(timer);
  const countdown = el("span.faint");
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
  fill(byId("remedy"), waitS && countdown, retry && action("Try again", retry));
  if (!waitS) return;
  const readyAt = Date.now() + 1000 * waitS;
  const tick = () => {
    const leftS = Math.ceil((readyAt - Date.now()) / 1000);
    countdown.textContent = leftS > 0 ? `${leftS} s to wait` : "The wait is over";
    if (leftS <= 0) clearInterval(timer);
  };
  timer = setInterval(tick, 250);
  tick();
}
