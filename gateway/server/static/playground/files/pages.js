// A document's pages, one at a time, as the gateway draws and reads them for the model.

import * as api from "../api.js";
import { action, el, fill } from "../dom.js";
import { uploadOf } from "./uploads.js";

export class Pages {
  #file;
  #pieces;
  #signal;
  #wanted;
  #loaded = new Map();
  #number = el("input", { type: "number", min: 1, ariaLabel: "Page number" });
  #total = el("span.faint");
  #body = el("div.page", { ariaLive: "polite" });

  /** `pieces` are the document's entries in a reply's plan, if it was opened from one. */
  constructor(file, pieces, signal) {
    [this.#file, this.#pieces, this.#signal] = [file, pieces, signal];
    const turn = (text, step) =>
      el("button", { type: "button", onclick: () => this.show(this.#wanted + step) }, text);
    this.#number.onchange = () => this.show(Math.floor(this.#number.valueAsNumber) || 1);
    const bar = el("div.row", turn("Previous", -1), this.#number, this.#total, turn("Next", 1));
    this.node = el("div.pages", bar, this.#body);
  }

  async show(asked) {
    const number = Math.max(1, Math.min(asked, this.#number.max || asked));
    this.#wanted = this.#number.value = number;
    fill(this.#body, el("progress", { ariaLabel: "Loading the page" }));
    try {
      const page =
        this.#loaded.get(number) ?? (await api.page(this.#file.id, number, this.#signal));
      this.#loaded.set(number, page);
      if (number === this.#wanted) this.#draw(page);
    } catch (error) {
      if (number !== this.#wanted) return;
      const why = `Page ${number} of ${this.#file.name} cannot be shown. ${error.message} `;
      const retry = error.transient && action("Retry", () => this.show(number));
      fill(this.#body, el("p.error", why, retry));
      uploadOf(this.#file).check();
    }
  }

  #draw({ page, pages, unit, title, text, images, notes }) {
    const name = `${unit[0].toUpperCase()}${unit.slice(1)} ${page}`;
    this.#number.max = pages;
    this.#total.textContent = `of ${pages}`;
    const words = text.trim() && el("pre", text);
    fill(
      this.#body,
      el("h3", title ? `${name}: ${title}` : name, el("span.faint", fateOf(page, this.#pieces))),
      notes.map((note) => el("p.faint", note)),
      images.map((src) => el("img", { src, alt: name })),
      words &&
        (unit === "page" && images.length
          ? el("details", el("summary", "Its text"), words)
          : words),
    );
  }
}

/** What the model got of a page. A document that was read in parts lists no pages. */
function fateOf(page, pieces) {
  const asImage = pieces.some((piece) => piece.page === page);
  const asText = pieces.some((piece) => piece.pages?.includes(page));
  const forms = [asImage && "as an image", asText && "as text"].filter(Boolean);
  if (forms.length) return `The model got it ${forms.join(" and ")}.`;
  return pieces.some((piece) => piece.page || piece.pages?.length) && "The model did not get it.";
}
