// Plays an upload: from the user's own file if the page still has it, or else from the gateway.

import { action, el, fill } from "../dom.js";
import { size } from "../units.js";
import { uploadOf } from "./uploads.js";

const UNPLAYABLE = "This browser cannot play this format. The model can still take it.";
const EXPIRED = "It cannot be played, since the gateway no longer has it.";

export class Player {
  #upload;
  #message = el("p.faint");
  #wantedS = null;
  #isLoading = false;
  onTime = () => {};

  constructor(file) {
    this.#upload = uploadOf(file);
    const properties = { controls: true, preload: "metadata", ariaLabel: file.name };
    this.media = el(file.kind, { ...properties, playsInline: true, hidden: true });
    // Shown in place of a video that is not loaded, or that the browser cannot decode.
    this.still = el("img", { alt: "The chosen frame", hidden: true });
    this.node = el("div.player", this.media, this.still, this.#message);
    this.media.ontimeupdate = () => this.onTime(this.media.currentTime);
    this.media.onloadedmetadata = () => {
      if (this.#wantedS !== null) this.media.currentTime = this.#wantedS;
      // A browser that lacks the codec may still play the sound.
      if (file.kind === "video" && !this.media.videoWidth) this.#fail(UNPLAYABLE, { hide: false });
    };
    this.media.onerror = async () => {
      await this.#upload.check();
      this.#fail(this.#upload.state === "expired" ? EXPIRED : UNPLAYABLE);
    };
    if (this.#upload.url) this.load();
    else this.#offerDownload();
  }

  get hasPicture() {
    return !this.media.hidden && !this.#message.textContent;
  }

  /** Gives the element its source, after a download if that is needed. */
  async load() {
    if (this.media.src || this.#isLoading) return;
    if (!this.#upload.url) {
      this.#isLoading = true;
      const progress = el("progress", { ariaLabel: "Download", value: 0 });
      fill(this.#message, "Loading ", progress);
      try {
        await this.#upload.download((share) => Object.assign(progress, { value: share }));
      } catch (error) {
        return this.#offerDownload(error.message);
      } finally {
        this.#isLoading = false;
      }
    }
    fill(this.#message);
    Object.assign(this.media, { src: this.#upload.url, hidden: false });
    this.still.hidden = true;
  }

  async play() {
    await this.load();
    await this.media.play().catch(() => {}); // `onerror` says why
  }

  seek(seconds) {
    this.#wantedS = seconds;
    if (this.media.readyState) this.media.currentTime = seconds;
    this.onTime(seconds);
  }

  #offerDownload(problem) {
    const { record, state } = this.#upload;
    if (state === "expired") return this.#fail(EXPIRED);
    const button = action(`Load it to play (${size(record.bytes)})`, () => this.play());
    fill(
      this.#message,
      problem && el("span.error", `${record.name} cannot be loaded. ${problem} `),
      button,
    );
  }

  #fail(message, { hide = true } = {}) {
    this.media.hidden = hide;
    this.media.classList.add("sound-only");
    this.still.hidden = !this.still.src;
    fill(this.#message, message);
  }
}
