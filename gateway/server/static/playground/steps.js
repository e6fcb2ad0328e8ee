// The steps of a request that come before its first output, each with its progress.

import { el, fill } from "./dom.js";
import { clock, count } from "./units.js";

const ofAll = ({ done, total }) => `${count(done)} of ${count(total)}`;
const WORDS = {
  media: () => "Preparing the media",
  scan: ({ done, total }) => `Scanning the video: ${Math.floor((100 * done) / total)}%`,
  queue: () => "Waiting in the queue for a backend",
  transcript: ({ done, total }) => `Transcribing: ${clock(done)} of ${clock(total)}`,
  windows: (step) => `Examining spans: ${ofAll(step)}`,
  pages: (step) => `Reading scanned pages: ${ofAll(step)}`,
  parts: (step) => `Reading in parts: ${ofAll(step)}`,
  merges: (step) => `Merging the findings: ${ofAll(step)}`,
};

export class Steps {
  #list = el("ul");
  #elapsed = el("span.faint.elapsed", { ariaHidden: "true" });
  #began = performance.now();
  #timer = setInterval(() => {
    this.#elapsed.textContent = clock((performance.now() - this.#began) / 1000);
  }, 500);
  node = el("div.status", this.#list, this.#elapsed);

  /** `steps` has the latest count of each. `otherwise` is shown while none of them is running. */
  update(steps, otherwise) {
    const known = Object.values(steps).filter(({ step }) => step in WORDS);
    const isRunning = ({ done, total }) => done < total;
    const shown = known.filter((each) => isRunning(each) || each.step !== "queue");
    const rows = shown.map((each) => {
      const text = WORDS[each.step](each);
      if (!isRunning(each)) return el("li.done", text);
      const amount = ["media", "queue"].includes(each.step)
        ? {}
        : { max: each.total, value: each.done };
      return el("li", text, el("progress", { ...amount, ariaLabel: text }));
    });
    const waiting = el("li", otherwise, el("progress", { ariaLabel: otherwise }));
    fill(this.#list, rows, !shown.some(isRunning) && waiting);
  }

  remove() {
    clearInterval(this.#timer);
    this.node.remove();
  }
}
