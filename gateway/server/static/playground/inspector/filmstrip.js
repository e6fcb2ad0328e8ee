// A video's frames, on a timeline and in a strip. Both follow the player, and both seek it.

import { el } from "../dom.js";
import { clock, count, moment } from "../units.js";
import { sentFrames, Timeline } from "./timeline.js";

const FATES = { kept: "kept", still: "dropped as still", thinned: "dropped to fit" };
const PAGE_CELLS = 8;
const SLACK_S = 0.02; // a player may report a little less than the time that it was given

export class Filmstrip {
  #player;
  #frames;
  #runs;
  #cells;
  #chosen = -1;
  #caption = el("p.caption");
  #scrubber = el("input", { type: "range", step: "any", ariaLabel: "Time" });
  #strip = el("div.strip", { role: "listbox", ariaLabel: "Frames", ariaOrientation: "horizontal" });

  /** `video` is the attachment's entry in a plan. `thumbnails` may be missing. */
  constructor(attachment, video, thumbnails, player) {
    const seek = (seconds) => player.seek(seconds);
    this.#player = player;
    this.#frames = thumbnails ?? sentFrames(video);
    this.#runs = runsOf(thumbnails ?? []);
    // A dense scan has thumbnails of only some frames, so a run's length would mislead.
    const hasAll = this.#frames.length >= video.scanned_frames;
    this.#cells = this.#runs.map((run) => cell(run, hasAll, seek));
    this.#strip.append(...this.#cells);
    this.#strip.onkeydown = (event) => this.#move(event);
    this.timeline = new Timeline(attachment, video, this.#frames, seek);
    const { startS: min, endS: max } = this.timeline;
    const oninput = () => seek(Number(this.#scrubber.value));
    this.timeline.bar.append(Object.assign(this.#scrubber, { min, max, oninput }));
    const key = legend(video, this.#frames, this.timeline);
    const strip = thumbnails && this.#strip;
    this.node = el("div.filmstrip", key, this.timeline.node, strip, this.#caption);
    player.onTime = (seconds) => this.#follow(seconds);
    if (player.media.currentTime < min) seek(min);
    else this.#follow(player.media.currentTime);
  }

  #follow(seconds) {
    const hasBegun = (frame) => frame.time_s <= seconds + SLACK_S;
    const frame = this.#frames.findLast(hasBegun) ?? this.#frames[0];
    const said = `${moment(frame.time_s)}, ${FATES[frame.fate]}`;
    Object.assign(this.#scrubber, { value: seconds, ariaValueText: said });
    this.#caption.textContent = `The frame at ${said}`;
    if (!frame.url) return;
    Object.assign(this.#player.still, { src: frame.url, hidden: this.#player.hasPicture });
    const chosen = this.#runs.findIndex((run) => run.includes(frame));
    if (chosen === this.#chosen) return;
    const [left, entered] = [this.#cells[this.#chosen], this.#cells[chosen]];
    if (left) Object.assign(left, { ariaSelected: "false", tabIndex: -1 });
    Object.assign(entered, { ariaSelected: "true", tabIndex: 0 });
    if (document.activeElement === left) entered.focus({ preventScroll: true });
    this.#chosen = chosen;
    // Not scrollIntoView, which would also move the inspector while the video plays.
    const { scrollLeft, clientWidth } = this.#strip;
    const x = entered.offsetLeft - scrollLeft;
    if (x < 0 || x + entered.clientWidth > clientWidth) {
      this.#strip.scrollLeft += x - (clientWidth - entered.clientWidth) / 2;
    }
  }

  #move(event) {
    const all = this.#runs.length;
    const steps = {
      ArrowLeft: -1,
      ArrowRight: 1,
      PageUp: -PAGE_CELLS,
      PageDown: PAGE_CELLS,
      Home: -all,
      End: all,
    };
    if (!(event.key in steps) || event.altKey) return;
    event.preventDefault();
    const next = Math.min(all - 1, Math.max(0, this.#chosen + steps[event.key]));
    this.#player.seek(this.#runs[next][0].time_s);
  }
}

/** Each kept frame alone, and each run of frames that were dropped for one reason together. */
function runsOf(frames) {
  const runs = [];
  for (const frame of frames) {
    if (frame.fate !== "kept" && runs.at(-1)?.[0].fate === frame.fate) runs.at(-1).push(frame);
    else runs.push([frame]);
  }
  return runs;
}

function cell(run, isCounted, seek) {
  const [{ fate, time_s: time, url }] = run;
  const dropped = isCounted ? `${run.length} ${fate}` : fate;
  const label = fate === "kept" ? moment(time) : dropped;
  const properties = {
    role: "option",
    ariaSelected: "false",
    tabIndex: -1,
    onclick: () => seek(time),
  };
  const picture = el("img", { src: url, alt: "", decoding: "async" });
  return el(`div.${fate}`, properties, picture, el("span", label));
}

function legend(video, frames, { startS, endS }) {
  const sent = new Set(sentFrames(video).map((frame) => frame.time_s)).size;
  const { offered_frames: offered, scanned_frames: scanned, source_duration_s: wholeS } = video;
  const isClip = endS - startS < wholeS - video.scan_interval_s;
  const facts = [
    isClip && `${clock(startS)} to ${clock(endS)} of ${clock(wholeS)}`,
    `${scanned < offered ? `only ${count(scanned)} ` : ""}scanned, one every ${video.scan_interval_s} s`,
    `sent at ${video.width}×${video.height}`,
  ];
  const present = Object.keys(FATES).filter((fate) => frames.some((frame) => frame.fate === fate));
  return el(
    "div.legend",
    el("strong", `${count(sent)} of ${count(Math.max(offered, scanned, sent))} frames`),
    present.map((fate) => el("span", el(`i.${fate}`), FATES[fate])),
    el("p.faint", facts.filter(Boolean).join(" · ")),
  );
}
