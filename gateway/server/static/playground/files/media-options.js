// An attachment's own options: what is typed on its chip, and what its part then holds. No DOM.

import { parseNumber, parseTime } from "../units.js";

const A_TIME = "a time such as 90 or 1:30";
const RECORDINGS = ["video", "audio"];
const positive = (text) => parseNumber(text) || Number.NaN;
const whole = (text) => (/^[1-9]\d*$/.test(text) ? Number(text) : Number.NaN);

/** Each option's kinds of media and its label. One with no `parse` is a switch. */
export const OPTIONS = {
  start_s: { kinds: RECORDINGS, label: "Clip from", hint: "0:00", parse: parseTime, like: A_TIME },
  end_s: { kinds: RECORDINGS, label: "Clip to", hint: "end", parse: parseTime, like: A_TIME },
  fps: { kinds: ["video"], label: "Frames a second", parse: positive, like: "a number above 0" },
  max_frames: { kinds: ["video"], label: "Most frames", parse: whole, like: "a whole number" },
  prune: { kinds: ["video"], label: "Keep still frames" },
  soundtrack: { kinds: ["video"], label: "Leave out the sound" },
  pages: { kinds: ["document"], label: "Pages", hint: "1-4, 9", parse: String },
};

export const optionsFor = (kind) =>
  Object.entries(OPTIONS).filter(([, option]) => option.kinds.includes(kind));

/** The keys that go beside the attachment's `file_id`. Throws if one is mistyped. */
export function partOptions({ file, typed }) {
  const options = {};
  for (const [name, { label, parse, like }] of optionsFor(file.kind)) {
    const text = parse ? typed[name]?.trim() : typed[name];
    if (!text) continue;
    options[name] = parse ? parse(text) : false;
    if (Number.isNaN(options[name])) {
      throw new Error(`${file.name}: “${label}” is “${text}”. Type ${like}.`);
    }
  }
  if (options.end_s <= (options.start_s ?? 0)) {
    throw new Error(`${file.name}: the clip must end after it starts. Change “Clip to”.`);
  }
  return options;
}

/** The options in a few words, such as "1:00 to 2:30" and "4 fps". */
export function summarize({ start_s: from, end_s: to, fps, max_frames: most, ...rest }) {
  const words = [
    (from || to) && `${from || "0:00"} to ${to || "the end"}`,
    fps && `${fps} fps`,
    most && `at most ${most} frames`,
    rest.prune && "with still frames",
    rest.soundtrack && "no sound",
    rest.pages && `pages ${rest.pages}`,
  ];
  return words.filter(Boolean);
}
