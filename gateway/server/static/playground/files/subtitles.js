// Cues as subtitle files, the same as the gateway's `srt` and `vtt` formats give. No DOM.

import { pad } from "../units.js";

function times({ start, end }, point) {
  const stamp = (seconds) => {
    const ms = Math.round(seconds * 1000);
    const fields = [ms / 3_600_000, (ms / 60_000) % 60, (ms / 1000) % 60];
    return fields.map((field) => pad(Math.floor(field))).join(":") + point + pad(ms % 1000, 3);
  };
  return `${stamp(start)} --> ${stamp(end)}`;
}

export const vttText = ({ lines }) =>
  lines.join("\n").replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// SubRip has no escapes, and some players take any line with an arrow for times.
const srtText = ({ lines }) => lines.join("\n").replaceAll("-->", "--\u200b>");

export const asSrt = (cues) =>
  cues.map((cue, at) => `${at + 1}\n${times(cue, ",")}\n${srtText(cue)}\n\n`).join("");

export const asVtt = (cues) =>
  `WEBVTT\n\n${cues.map((cue) => `${times(cue, ".")}\n${vttText(cue)}\n\n`).join("")}`;
