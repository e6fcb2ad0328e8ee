// A recording's transcript, which arrives piece by piece, seeks its player and can be downloaded.

import * as api from "../api.js";
import { copyButton, download, el, fill, singleClick } from "../dom.js";
import { Steps } from "../steps.js";
import { clock } from "../units.js";
import { asSrt, asVtt, vttText } from "./subtitles.js";
import { uploadOf } from "./uploads.js";

const finished = new WeakMap(); // by file: its cues, text and notes

export class Transcript {
  #file;
  #player;
  #signal;
  #track;
  #controls = el("div.row");
  #list = el("ol.cues", { ariaLabel: "Transcript" });
  node = el("div.transcript", this.#controls, this.#list);

  /** `signal` ends a transcription that is running. */
  constructor(file, player, signal) {
    [this.#file, this.#player, this.#signal] = [file, player, signal];
    if (finished.has(file)) {
      this.#add(finished.get(file).cues);
      this.#offerFiles(finished.get(file));
    } else if (uploadOf(file).state === "ready") {
      fill(this.#controls, this.#button("Transcribe"));
    }
  }

  async start() {
    if (finished.has(this.#file)) return;
    const [steps, counts, result] = [new Steps(), {}, { cues: [] }];
    steps.update(counts, "Starting");
    fill(this.#controls, steps.node);
    this.#clear();
    try {
      for await (const [name, event] of api.transcribe(this.#file.id, this.#signal)) {
        if (name === "progress") {
          counts[event.step] = event;
          steps.update(counts, "Timing the words");
        }
        this.#add(event.segments ?? []);
        result.cues.push(...(event.segments ?? []));
        if (event.gateway) Object.assign(result, { text: event.text, notes: event.gateway.notes });
      }
      finished.set(this.#file, result);
      this.#offerFiles(result);
    } catch (error) {
      const why = `${this.#file.name} could not be transcribed. ${withoutPath(error.message)}`;
      fill(this.#controls, el("p.error", { role: "alert" }, why), this.#button("Retry"));
      uploadOf(this.#file).check();
    } finally {
      steps.remove();
    }
  }

  #button(text) {
    return el("button", { type: "button", onclick: singleClick(() => this.start()) }, text);
  }

  #clear() {
    fill(this.#list);
    for (const cue of [...(this.#track?.cues ?? [])]) this.#track.removeCue(cue);
  }

  #add(cues) {
    for (const cue of cues) {
      this.#track ??= this.#player.media.addTextTrack("subtitles", "Transcript");
      this.#track.mode = "showing";
      this.#track.addCue(new VTTCue(cue.start, cue.end, vttText(cue)));
      const onclick = (event) => {
        event.preventDefault();
        this.#player.seek(cue.start);
      };
      const time = el("a.reference", { href: `#t=${cue.start}`, onclick }, clock(cue.start));
      this.#list.append(el("li", time, el("span", cue.lines.join(" "))));
    }
  }

  #offerFiles({ cues, text, notes }) {
    const stem = this.#file.name.replace(/\.\w+$/, "");
    const save = (label, suffix, write) => {
      const onclick = singleClick(() => download(`${stem}.${suffix}`, write(cues)));
      return el("button", { type: "button", onclick }, `Download ${label}`);
    };
    const buttons = [
      save("SRT", "srt", asSrt),
      save("VTT", "vtt", asVtt),
      save("text", "txt", () => `${text}\n`),
      copyButton("Copy transcript", () => text),
    ];
    const told = el(
      "ul.notes.faint",
      notes.map((note) => el("li", withoutPath(note))),
    );
    fill(this.#controls, cues.length > 0 && buttons, told);
  }
}

const withoutPath = (message) => message.replace(/^file_id: (".*?": )?/, "");
