// Makes links of a reply's times and page numbers.

import { el } from "../dom.js";
import { openFile } from "../files/viewer.js";
import { seek } from "../inspector/inspector.js";
import { moment } from "../units.js";
import { findReferences, resolve } from "./references.js";
import { piecesOf } from "./reply.js";

/** Links those in a piece of the reply's DOM. `before` is the text that comes before the piece. */
export function linkReferences(piece, reply, before) {
  if (!Object.keys(reply.parts).length) return;
  const walker = document.createTreeWalker(piece, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  let passed = before;
  for (const node of nodes) {
    if (!node.parentElement?.closest("a, pre")) linkText(node, reply, passed);
    passed += node.data;
  }
}

function linkText(node, reply, before) {
  const text = node.data;
  const pieces = document.createDocumentFragment();
  let done = 0;
  for (const { start, end, ...reference } of findReferences(text)) {
    const target = resolve(reference, reply, () => before + text.slice(0, start));
    if (!target) continue;
    pieces.append(text.slice(done, start), link(text.slice(start, end), target, reply));
    done = end;
  }
  if (done) node.replaceWith(pieces, text.slice(done));
}

function link(text, { part, page, seconds }, reply) {
  const { file } = reply.parts[part];
  const onclick = (event) => {
    event.preventDefault();
    if (page) openFile(file, { page, pieces: piecesOf(reply.plan, part) });
    else seek(reply, part, seconds);
  };
  const href = page ? `#page=${page}` : `#t=${seconds}`;
  const title = `${file.name}, ${page ? `page ${page}` : `at ${moment(seconds)}`}`;
  return el("a.reference", { href, title, onclick }, text);
}
