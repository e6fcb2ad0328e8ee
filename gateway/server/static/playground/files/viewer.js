// The dialog that opens an attachment: a player with its transcript, a picture, or pages.

import { byId, el, fill } from "../dom.js";
import { moment } from "../units.js";
import { Pages } from "./pages.js";
import { Player } from "./player.js";
import { Transcript } from "./transcript.js";
import { uploadOf } from "./uploads.js";

const dialog = byId("viewer");
let closing = new AbortController();

export const isRecording = (file) => ["video", "audio"].includes(file.kind);

/** `how` may have `play`, `transcribe` and `setClip` for a recording, or `page` and `pieces`. */
export function openFile(file, how) {
  closing.abort();
  closing = new AbortController();
  const view = isRecording(file) ? recording : file.kind === "image" ? picture : pages;
  byId("viewer-title").textContent = file.name;
  fill(byId("viewer-body"), view(file, how, closing.signal));
  dialog.showModal();
}

function recording(file, { play, transcribe, setClip }, signal) {
  const player = new Player(file);
  const transcript = new Transcript(file, player, signal);
  const chosen = el("span.faint", { role: "status" });
  const mark = (name, edge) => {
    const onclick = () => {
      const time = moment(player.media.currentTime);
      setClip(name, time);
      chosen.textContent = `The clip ${edge}s at ${time}.`;
    };
    return el("button", { type: "button", onclick }, `Clip ${edge}s here`);
  };
  signal.addEventListener("abort", () => player.media.removeAttribute("src"));
  if (play) player.play().then(() => signal.aborted && player.media.pause());
  if (transcribe) transcript.start();
  const clip = setClip && el("div.row", mark("start_s", "start"), mark("end_s", "end"), chosen);
  return [player.node, clip, transcript.node];
}

function picture(file) {
  const upload = uploadOf(file);
  const holder = el("div.page", el("progress", { ariaLabel: "Loading the picture" }));
  const fail = (why) => fill(holder, el("p.error", `${file.name} cannot be shown. ${why}`));
  const onerror = async () => {
    await upload.check();
    const isGone = upload.state === "expired";
    fail(
      isGone ? "It has expired." : "This browser lacks its format. The model can still take it.",
    );
  };
  const show = () => fill(holder, el("img", { src: upload.url, alt: file.name, onerror }));
  if (upload.url) show();
  else upload.download(() => {}).then(show, (error) => fail(error.message));
  return holder;
}

function pages(file, { page, pieces = [] }, signal) {
  const view = new Pages(file, pieces, signal);
  const sent = pieces.flatMap((piece) => piece.page ?? piece.pages ?? []);
  view.show(page ?? (sent.length ? Math.min(...sent) : 1));
  return view.node;
}

dialog.onclose = () => {
  if (dialog.open) return; // it has been opened again since
  closing.abort();
  fill(byId("viewer-body"));
};
