// A video's clip as a bar: the frames that the model got, and the spans that a search examined.

import { el, fill } from "../dom.js";
import { partOptions } from "../files/media-options.js";
import { clock, moment } from "../units.js";

const TICKS = 5;
const STATES = {
  waiting: "To examine",
  examining: "Examining",
  examined: "Examined",
  failed: "Not examined",
};

/** The frames of a plan's video that were sent, for when there is no filmstrip. */
export const sentFrames = (video) =>
  (video.source_times_s ?? video.timestamps_s).map((time) => ({ time_s: time, fate: "kept" }));

export class Timeline {
  #spans = el("div.spans");
  #buttons = new Map();
  #onSeek;

  /** `video` is the attachment's entry in a plan. */
  constructor(attachment, video, frames, onSeek) {
    const { start_s: from = 0, end_s: to = Number.POSITIVE_INFINITY } = partOptions(attachment);
    const lastS = frames.at(-1).time_s;
    this.startS = Math.min(from, frames[0].time_s);
    this.endS = Math.max(
      Math.min(to, video.source_duration_s ?? lastS + video.scan_interval_s),
      lastS,
    );
    this.#onSeek = onSeek;
    // As wide as one frame at the rate that was asked for, so that a thinned video shows its gaps.
    const frameS = (this.endS - this.startS) / video.offered_frames;
    const marks = frames.map(({ fate, time_s: time }) =>
      this.#place(el(`i.${fate}`), time, time + frameS),
    );
    const label = this.endS < 20 ? moment : clock;
    const ticks = Array.from({ length: TICKS }, (_, at) =>
      el("span", label(this.startS + ((this.endS - this.startS) * at) / (TICKS - 1))),
    );
    this.bar = el("div.bar", el("div.marks", marks));
    this.node = el("div.timeline", this.#spans, this.bar, el("div.ticks.faint", ticks));
  }

  showSpans(spans = []) {
    const buttons = spans.map(({ start_s: from, end_s: to, state }) => {
      const onclick = () => this.#onSeek(from);
      const button = this.#buttons.get(from) ?? this.#place(el("button", { onclick }), from, to);
      const label = `${STATES[state]}: ${clock(from)} to ${clock(to)}`;
      this.#buttons.set(from, button);
      return Object.assign(button, { className: state, title: label, ariaLabel: label });
    });
    fill(this.#spans, buttons);
  }

  #place(node, fromS, toS) {
    const percent = (seconds) => `${(100 * seconds) / (this.endS - this.startS || 1)}%`;
    node.style.left = percent(fromS - this.startS);
    node.style.width = percent(toS - fromS);
    return node;
  }
}
