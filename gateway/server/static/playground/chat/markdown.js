// Markdown that grows. An update parses only the last blocks, and changes only their new rows.

import DOMPurify from "../../vendor/dompurify.js";
import markdownit from "../../vendor/markdown-it.js";
import { copyButton, el } from "../dom.js";

const LINK = /^(https?:\/\/|mailto:)/i;
const SAFE = {
  ALLOWED_TAGS:
    "p br hr h1 h2 h3 h4 h5 h6 a strong em s code pre blockquote ul ol li table thead tbody tr th td".split(
      " ",
    ),
  ALLOWED_ATTR: ["href", "title", "start", "align"],
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};
// More text can change the last block, or join it to the one before.
const OPEN_BLOCKS = 2;
const HAS_ROWS = ["bullet_list_open", "ordered_list_open", "blockquote_open", "tbody_open"];

const parser = markdownit({ html: false, linkify: true, breaks: true });
const { escapeHtml } = parser.utils;
parser.linkify.set({ fuzzyLink: false }); // or "main.py" and "clip.mov" would be sites
parser.validateLink = (url) => LINK.test(url);
// Loading a picture would tell its host whatever a prompt had made the model put in its URL.
parser.renderer.rules.image = (tokens, at) => {
  const url = escapeHtml(tokens[at].attrGet("src"));
  return `<a href="${url}">Image: ${escapeHtml(tokens[at].content) || url}</a>`;
};
// The content policy allows no style attribute.
parser.renderer.rules.th_open = parser.renderer.rules.td_open = (tokens, at) => {
  const side = tokens[at].attrGet("style")?.split(":")[1];
  return `<${tokens[at].tag}${side ? ` align="${side}"` : ""}>`;
};

const html = (tokens) => parser.renderer.render(tokens, parser.options, {});

/** Splits tokens into those of each element at their top level. */
function elementsOf(tokens) {
  const elements = [];
  let depth = 0;
  for (const token of tokens) {
    if (!depth) elements.push([]);
    elements.at(-1).push(token);
    depth += token.nesting;
  }
  return elements;
}

/** A block is `code`, or the HTML of its `rows` between a `head` and a `tail`. */
function blockOf(tokens) {
  const [first] = tokens;
  const line = first.map[0];
  if (first.tag === "code") return { line, head: first.info.trim(), code: first.content };
  const open = first.tag === "table" ? tokens.findIndex(({ tag }) => tag === "tbody") : 0;
  if (!HAS_ROWS.includes(tokens[open]?.type))
    return { line, head: html(tokens), rows: [], tail: "" };
  const close = open ? -2 : -1;
  const rows = elementsOf(tokens.slice(open + 1, close));
  return {
    line,
    head: html(tokens.slice(0, open + 1)),
    rows: rows.map((row) => ({ line: row[0].map[0], html: html(row) })),
    tail: html(tokens.slice(close)),
  };
}

const rowsIn = (node) => node.querySelector(":scope > table > tbody") ?? node;

function codeBlock(language, text) {
  const code = el("code", new Text(text));
  const copy = copyButton("Copy code", () => code.textContent.replace(/\n$/, ""));
  const bar = el("div.code-bar", el("span.faint.name", language), copy);
  return el("div.code", bar, el("pre", { tabIndex: 0 }, code));
}

export class Markdown {
  #node;
  #decorate;
  #blocks = [];
  #settled = 0; // the blocks that more text cannot change
  #offset = 0; // where the text of the others starts

  /** `decorate` gets each new piece of the DOM, and the text that came before it. */
  constructor(node, decorate = () => {}) {
    this.#node = node;
    this.#decorate = decorate;
  }

  /** Shows a longer text. With `isWhole`, a link's definition, `[a]: URL`, reaches every block. */
  update(text, isWhole) {
    if (isWhole && text.includes("]:")) [this.#settled, this.#offset] = [0, 0];
    const source = text.slice(this.#offset);
    const ends = Array.from(source.matchAll(/\r\n?|\n/g), (end) => end.index + end[0].length);
    const startOf = (line) => this.#offset + (ends[line - 1] ?? 0);
    const before = (line) => text.slice(0, startOf(line));
    const blocks = elementsOf(parser.parse(source, {})).map(blockOf);
    const shown = this.#blocks.splice(this.#settled);
    for (const [at, block] of blocks.entries()) this.#show(block, shown[at], before);
    for (const { node } of shown.slice(blocks.length)) node.remove();
    this.#blocks = this.#blocks.concat(blocks);
    if (blocks.length > OPEN_BLOCKS) {
      this.#offset = startOf(blocks.at(-OPEN_BLOCKS).line);
      this.#settled = this.#blocks.length - OPEN_BLOCKS;
    }
  }

  #show(block, old, before) {
    if (old?.head !== block.head || "code" in old !== "code" in block) {
      block.node = block.rows
        ? this.#build(block, block.rows, before(block.line))
        : codeBlock(block.head, block.code);
      if (old) old.node.replaceWith(block.node);
      else this.#node.append(block.node);
      return;
    }
    block.node = old.node;
    if (block.rows) this.#updateRows(block, old.rows, before);
    else if (block.code !== old.code) block.node.querySelector("code").firstChild.data = block.code;
  }

  #updateRows(block, old, before) {
    const holder = rowsIn(block.node);
    let same = 0;
    while (same < old.length && old[same].html === block.rows[same]?.html) same++;
    for (let extra = old.length - same; extra > 0; extra--) holder.lastElementChild.remove();
    const added = block.rows.slice(same);
    if (!added.length) return;
    holder.append(...rowsIn(this.#build(block, added, before(added[0].line))).children);
  }

  #build({ head, tail }, rows, before) {
    const piece = DOMPurify.sanitize(head + rows.map((row) => row.html).join("") + tail, SAFE);
    for (const link of piece.querySelectorAll("a")) {
      Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
    }
    this.#decorate(piece, before);
    for (const pre of piece.querySelectorAll("pre"))
      pre.replaceWith(codeBlock("", pre.textContent));
    for (const table of piece.querySelectorAll("table")) {
      const scroller = el("div.table", { tabIndex: 0 });
      table.replaceWith(scroller);
      scroller.append(table);
    }
    return piece.firstElementChild;
  }
}
