// An attachment as it is shown: in the composer, where it can be changed, or in a sent message.

import { action, el, fill } from "../dom.js";
import { clock, size } from "../units.js";
import { optionsFor, summarize } from "./media-options.js";
import { uploadOf } from "./uploads.js";
import { isRecording, openFile } from "./viewer.js";

const EXPIRED = "It has expired, or was deleted, or belongs to another key.";

/** `edit` has `onRemove` and `onChange`, for a chip in the composer. */
export function chip(attachment, edit = null) {
  const { file, typed } = attachment;
  const upload = uploadOf(file);
  const named = (text, act, verb = text) => action(text, act, `${verb} ${file.name}`);
  const [picture, facts, status] = [el("span.preview"), el("span.faint"), el("span.state")];
  const progress = el("progress", { ariaLabel: `Upload of ${file.name}` });
  const panel = el("div.options", { hidden: true, role: "group" });
  panel.ariaLabel = `Options for ${file.name}`;

  const setOption = (name, value) => {
    typed[name] = value;
    update();
    edit.onChange();
  };
  const showOptions = (shown) => {
    fill(panel, shown && optionsFor(file.kind).map((entry) => field(entry, typed, setOption)));
    [panel.hidden, buttons.options.ariaExpanded] = [!shown, shown];
  };
  const setClip = (name, time) => {
    setOption(name, time);
    showOptions(true);
  };
  const open = (how) => () => openFile(file, { ...how, setClip: edit && setClip });
  const buttons = {
    play: named("Play", open({ play: true })),
    view: named("View", open()),
    options: named("Options", () => showOptions(panel.hidden), "Options for"),
    transcribe: named("Transcribe", open({ transcribe: true })),
    retry: named("Retry", () => upload.start(), "Retry the upload of"),
  };

  function update() {
    const { state } = upload;
    const isReady = state === "ready";
    const badge = /\.(\w{1,4})$/.exec(file.name)?.[1] ?? "file";
    if (picture.firstChild?.src !== file.preview || !picture.firstChild) {
      fill(picture, file.preview ? el("img", { src: file.preview, alt: "" }) : badge);
    }
    const length = file.durationS && clock(file.durationS);
    facts.textContent = [size(file.bytes), length, ...summarize(typed)].filter(Boolean).join(" · ");
    status.textContent = statusOf(upload, Boolean(edit));
    status.classList.toggle("error", !isReady && !upload.isPending);
    status.role = upload.isPending ? null : "status";
    Object.assign(progress, { hidden: state !== "uploading", value: upload.share });
    buttons.play.hidden = !(isRecording(file) && (isReady || upload.url));
    buttons.view.hidden = isRecording(file) || !isReady;
    buttons.options.hidden = !(edit && optionsFor(file.kind).length);
    buttons.transcribe.hidden = !(isRecording(file) && isReady);
    buttons.retry.hidden = !upload.canRetry;
  }

  const name = el("span.name", { title: file.name }, file.name);
  const actions = el("span.actions", Object.values(buttons));
  const label = el("span.label", name, facts, status, progress, actions);
  const remove = edit && named("×", edit.onRemove, "Remove");
  remove?.classList.add("remove");
  picture.onclick = () => [buttons.play, buttons.view].find((each) => !each.hidden)?.click();
  upload.addEventListener("change", update);
  showOptions(false);
  update();
  return el("li.file", picture, label, remove, panel);
}

function statusOf({ state, share, problem, canRetry }, isDraft) {
  const again = canRetry ? "Retry, or remove it." : "Remove it, and attach it again.";
  return {
    ready: "",
    queued: "Waiting to upload",
    uploading: share < 1 ? `Uploading, ${Math.floor(100 * share)}%` : "Checking the upload",
    waiting: problem,
    failed: `The upload failed. ${problem} ${isDraft ? again : ""}`,
    unusable: `${problem} Remove it, or attach it in another format.`,
    expired: `${EXPIRED} ${isDraft ? again : "Attach it again to ask more about it."}`,
  }[state];
}

function field([name, { label, hint = "default", parse }], typed, setOption) {
  if (!parse) {
    const oninput = (event) => setOption(name, event.target.checked);
    const checked = Boolean(typed[name]);
    return el("label.check", el("input", { type: "checkbox", name, checked, oninput }), label);
  }
  const oninput = (event) => setOption(name, event.target.value);
  // Enter would otherwise send the message, in the middle of setting its options.
  const onkeydown = (event) => event.key !== "Enter";
  const value = typed[name] ?? "";
  const properties = { name, value, placeholder: hint, autocomplete: "off", oninput, onkeydown };
  return el("label", label, el("input", properties));
}
