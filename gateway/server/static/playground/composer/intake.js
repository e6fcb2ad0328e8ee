// The ways in which a file reaches the composer: picked, pasted, dropped, or the sample.

import { byId, singleClick } from "../dom.js";
import { showProblem } from "../problem.js";
import { attach, suggest } from "./draft.js";

function attachAll(files) {
  for (const file of files) attach(file);
}

const picker = byId("picker");
byId("attach").onclick = () => picker.click();
picker.onchange = () => {
  attachAll(picker.files);
  picker.value = "";
};

byId("sample").onclick = singleClick(async () => {
  const response = await fetch("static/sample.mp4").catch(() => null);
  if (!response?.ok) return showProblem("The sample cannot be loaded. Is the gateway running?");
  attach(new File([await response.blob()], "sample.mp4", { type: "video/mp4" }));
  suggest("What happens in this video?");
  byId("prompt").focus();
});

addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // A spreadsheet's cells come as text and as a picture of them. A copied file has no HTML.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attachAll(files);
});

const holdsFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!holdsFiles(event)) return;
  event.preventDefault();
  byId("drop").hidden = false;
});
addEventListener("dragleave", (event) => {
  if (!event.relatedTarget) byId("drop").hidden = true;
});
addEventListener("drop", (event) => {
  byId("drop").hidden = true;
  if (!holdsFiles(event)) return;
  event.preventDefault();
  attachAll(event.dataTransfer.files);
});
