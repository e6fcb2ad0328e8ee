// Times and page numbers in a reply's text, and the attachment that each is about. No DOM.

import { partOptions } from "../files/media-options.js";
import { parseTime } from "../units.js";
import { piecesOf, planOf, videoOf } from "./reply.js";

const NUMBER = String.raw`\d{1,6}(?:\.\d{1,3})?`;
const SECONDS = String.raw`\s?(?:s|secs?|seconds?)\b`;
const ALONE = String.raw`(?<![\w:/$]|\d[.,])`;
const TIME = new RegExp(
  [
    String.raw`${ALONE}(?<clock>(?:\d{1,2}:)?\d{1,3}:[0-5]\d(?:\.\d{1,3})?)(?!\w|:\d)`,
    String.raw`${ALONE}(?<minutes>\d{1,3})\s?(?:m|mins?|minutes?),?\s?(?:and )?(?<rest>${NUMBER})${SECONDS}`,
    `${ALONE}(?<seconds>${NUMBER})${SECONDS}`,
    String.raw`${ALONE}(?<first>${NUMBER})(?=\s?(?:[-–—]|to|and)\s?${NUMBER}${SECONDS})`,
  ].join("|"),
  "gi",
);
const LENGTH_BEFORE =
  /\b(for|lasts?|lasted|lasting|every|takes?|took|within)( about| around| roughly| only)? ([\d.]+ ?(-|–|to) ?)?$/i;
const NO_POSITION_AFTER = /^(\s?[ap]\.?m\b|[ -](long|later|earlier|apart|each)\b)/i;
const DECADE = /^(19|20)\d0s$/;
const PAGES =
  /\b(?:pages?|slides?|sheets?|pp?\.)\s?\d{1,5}\b(?:(?:, and |, ?| and | to | ?[-–—&] ?)\d{1,5}\b(?![.,]\d|%))*/gi;
const PLURAL = /^([a-z]+s|pp\.)/i;
const ORDINALS = ["first", "second", "third", "fourth", "fifth"];
const NOUNS = { video: "(?:video|clip)", audio: "(?:audio|recording)", document: "document" };
const CONTEXT_CHARS = 4000;

/** Returns each `{start, end}` in the text that is a time in `seconds` or a `page`, in order. */
export function findReferences(text) {
  const pages = [...text.matchAll(PAGES)].flatMap(pagesIn);
  const times = [...text.matchAll(TIME)].flatMap((match) => timeIn(match, text));
  const isApart = (time) => pages.every(({ start, end }) => end <= time.start || time.end <= start);
  return [...pages, ...times.filter(isApart)].sort((a, b) => a.start - b.start);
}

function timeIn(match, text) {
  const [start, end] = [match.index, match.index + match[0].length];
  const { clock, minutes = 0, rest, seconds, first } = match.groups;
  const isLength = LENGTH_BEFORE.test(text.slice(Math.max(0, start - 40), start));
  if (isLength || NO_POSITION_AFTER.test(text.slice(end, end + 12)) || DECADE.test(match[0])) {
    return [];
  }
  const time = clock ? parseTime(clock) : 60 * minutes + Number(rest ?? seconds ?? first);
  return Number.isNaN(time) ? [] : [{ start, end, seconds: time }];
}

function pagesIn(match) {
  const numbers = [...match[0].matchAll(/\d+/g)];
  // In "on page 3, 12 boats", 12 is no page.
  const isList = PLURAL.test(match[0]) || /^\D*\d+[-–—]\d+$/.test(match[0]);
  return numbers.slice(0, isList ? undefined : 1).map((number, at) => ({
    start: match.index + (at ? number.index : 0),
    end: match.index + number.index + number[0].length,
    page: Number(number[0]),
  }));
}

/**
 * Returns the `part` that a reference is about, with its `page` or the `seconds` on the file's
 * clock, or undefined. That is the file last named in `before()`, or else the latest.
 */
export function resolve(reference, reply, before) {
  const kinds = "page" in reference ? ["document"] : ["video", "audio"];
  const all = Object.entries(reply.parts)
    .filter(([, { file }]) => kinds.includes(file.kind))
    .map(([part, attachment]) => ({ part, ...attachment }));
  const recent = all.length > 1 ? before().slice(-CONTEXT_CHARS).toLowerCase() : "";
  const rank = (each) => [
    lastMention(each, all, recent),
    !each.file.spoken, // a spoken question is seldom the subject
    Number(/\d+/.exec(each.part)),
    each.file.kind === "video",
  ];
  const ranks = new Map(all.map((each) => [each, rank(each)]));
  const compare = (a, b) =>
    ranks.get(b).reduce((order, value, at) => order || value - ranks.get(a)[at], 0);
  return all
    .toSorted(compare)
    .map((each) => target(reference, each, planOf(reply)))
    .find(Boolean);
}

function lastMention({ file }, all, text) {
  const number = all
    .filter((each) => each.file.kind === file.kind)
    .findIndex((each) => each.file === file);
  const noun = NOUNS[file.kind];
  const numbered = new RegExp(`\\b(${noun} ${number + 1}|${ORDINALS[number]} ${noun})\\b`, "g");
  const byNumber = [...text.matchAll(numbered)].at(-1)?.index ?? -1;
  return Math.max(byNumber, text.lastIndexOf(file.name.toLowerCase()));
}

function target({ page, seconds }, attachment, plan) {
  const { part, file } = attachment;
  if (page !== undefined) return page > 0 && { part, page };
  const video = videoOf(plan, part);
  // A sound has no labels, so the model counts from the start of its clip. A transcript has them.
  const isSound = piecesOf(plan, part).some(({ kind }) => kind === "audio");
  const offsetS = video ? video.clock_offset_s : isSound && partOptions(attachment).start_s;
  const time = seconds + (offsetS || 0);
  const lengthS = video?.source_duration_s ?? file.durationS ?? Number.POSITIVE_INFINITY;
  return time <= lengthS + 1 && { part, seconds: time };
}
