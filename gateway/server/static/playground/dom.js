// Strings become text nodes here, so nothing from outside is read as HTML. Only markdown.js parses any.

const FEEDBACK_MS = 1500;

export const byId = (id) => document.getElementById(id);
export const delay = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** `el("p.faint", {title}, "text", child)`. False and null children are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  return fill(node, ...children);
}

/** Replaces a node's children, and keeps the focus if its owner is among the new ones. */
export function fill(node, ...children) {
  const focused = document.activeElement;
  node.replaceChildren(...children.flat().filter(Boolean));
  if (focused !== document.activeElement && node.contains(focused)) {
    focused.focus({ preventScroll: true });
  }
  return node;
}

/** A click handler that ignores the second click of a double click. */
export const singleClick = (act) => (event) => {
  event.preventDefault();
  if (event.detail < 2) act(event);
};

/** A button that looks like a link. `label` says more than `text`, to a screen reader. */
export function action(text, act, label = null) {
  return el("button.link", { type: "button", onclick: singleClick(act), ariaLabel: label }, text);
}

/** Resolves to whether the text is now on the clipboard. */
export async function copy(text) {
  if (navigator.clipboard) {
    return navigator.clipboard.writeText(text).then(
      () => true,
      () => false,
    );
  }
  // Plain HTTP beyond localhost has no clipboard API, and a gateway on a LAN is usually that.
  const provide = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", provide);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", provide);
  return copied;
}

export function copyButton(label, text) {
  const onclick = async () => {
    const outcome = (await copy(text())) ? "Copied" : "The browser refused to copy";
    button.textContent = byId("announcer").textContent = outcome;
    setTimeout(() => {
      button.textContent = "Copy";
      byId("announcer").textContent = "";
    }, FEEDBACK_MS);
  };
  const button = action("Copy", onclick, label);
  return button;
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
