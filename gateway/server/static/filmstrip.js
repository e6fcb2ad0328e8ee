// A video's scanned frames: on a timeline, and as a strip that the timeline scrubs through.

import { clock, count, el } from "./dom.js";

const FATES = { kept: "kept", still: "dropped as still", thinned: "dropped to fit" };
const TICKS = 5;

export function filmstrip(video) {
  const frames = video.filmstrip;
  const first = frames[0].time_s;
  const span = frames.at(-1).time_s - first + video.scan_interval_s;
  const runs = runsOf(frames);
  const cells = runs.map(cell);
  const strip = el("ol.strip", { tabIndex: 0, ariaLabel: "Frames" }, cells);
  const picture = el("img", { alt: "The chosen frame" });
  const caption = el("figcaption");
  const scrubber = el("input", { type: "range", min: first, max: first + span, step: "any", ariaLabel: "Time" });

  const show = (frame, { reveal } = {}) => {
    const said = `${frame.time_s.toFixed(1)} s, ${FATES[frame.fate]}`;
    [picture.src, caption.textContent, scrubber.ariaValueText] = [frame.url, said, said];
    const chosen = cells[runs.findIndex((run) => run.includes(frame))];
    cells.forEach((each) => each.classList.toggle("chosen", each === chosen));
    if (reveal) strip.scrollLeft = chosen.offsetLeft - (strip.clientWidth - chosen.clientWidth) / 2;
  };
  scrubber.oninput = () =>
    show(frames.findLast((frame) => frame.time_s <= scrubber.value) ?? frames[0], { reveal: true });
  cells.forEach((each, at) => {
    each.onclick = () => {
      scrubber.value = runs[at][0].time_s;
      show(runs[at][0]);
    };
  });
  scrubber.value = first;
  show(frames[0]);

  const marks = frames.map((frame, at) => {
    const mark = el(`i.${frame.fate}`);
    mark.style.flexGrow = ((frames[at + 1]?.time_s ?? first + span) - frame.time_s) / span * 1000;
    return mark;
  });
  const ticks = Array.from({ length: TICKS }, (_, at) => first + (span * at) / (TICKS - 1));
  const label = (time) => (span < 20 ? `${time.toFixed(1)} s` : clock(time));
  return el(
    "div.filmstrip",
    el("div.viewer", el("figure", picture, caption), legend(video)),
    el("div.timeline", el(frames.length > 150 ? "div.marks.dense" : "div.marks", marks), scrubber),
    el("div.ticks.faint", ticks.map((time) => el("span", label(time)))),
    strip,
  );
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

function cell(run) {
  const [{ fate, time_s, url }] = run;
  const label = fate === "kept" ? `${time_s.toFixed(1)} s` : `${run.length} ${fate}`;
  return el(`li.${fate}`, el("img", { src: url, alt: "", loading: "lazy" }), el("span", label));
}

function legend(video) {
  const kept = video.timestamps_s.length;
  const present = Object.keys(FATES).filter((fate) => video.filmstrip.some((frame) => frame.fate === fate));
  return el(
    "div.legend",
    el("strong", `${count(kept)} of ${count(video.scanned_frames)} frames`),
    el("span.faint", `scanned every ${video.scan_interval_s} s, sent at ${video.width}×${video.height}`),
    present.map((fate) => el("span", el(`i.${fate}`), FATES[fate])),
  );
}
