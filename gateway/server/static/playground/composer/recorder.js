// Record from the microphone. The recording becomes an attachment like any other.

import { byId, singleClick } from "../dom.js";
import { showProblem } from "../problem.js";
import { clock } from "../units.js";
import { attach } from "./draft.js";

const MAX_S = 3600;
const REMEDIES = {
  NotAllowedError: "Allow it for this site, beside the browser's address bar.",
  NotFoundError: "Connect one, or attach a recording.",
};
const button = byId("record");
const label = button.querySelector("span");
let recorder = null;
let recorded = Promise.resolve();
let recordings = 0;
let isAsking = false;

/** Resolves once any recording that is running has been attached. */
export function stopRecording() {
  if (recorder?.state === "recording") recorder.stop();
  return recorded;
}

async function toggleRecording() {
  if (isAsking) return;
  if (recorder) return stopRecording();
  if (!navigator.mediaDevices) {
    throw new Error(
      "Browsers offer the microphone only on localhost or HTTPS. Attach a recording instead.",
    );
  }
  isAsking = true;
  try {
    recorded = record(await navigator.mediaDevices.getUserMedia({ audio: true }));
  } catch (error) {
    const remedy = REMEDIES[error.name] ?? "Close any other program that is using it.";
    throw new Error(`The microphone cannot be used (${error.message}). ${remedy}`);
  } finally {
    isAsking = false;
  }
}

async function record(stream) {
  const pieces = [];
  const began = performance.now();
  recorder = new MediaRecorder(stream);
  recorder.ondataavailable = (event) => pieces.push(event.data);
  const stopped = new Promise((resolve) => recorder.addEventListener("stop", resolve));
  const tick = () => {
    const seconds = (performance.now() - began) / 1000;
    label.textContent = `Stop ${clock(seconds)}`;
    if (seconds > MAX_S) stopRecording();
  };
  const timer = setInterval(tick, 250);
  tick();
  button.ariaPressed = "true";
  recorder.start();
  await stopped;

  clearInterval(timer);
  for (const track of stream.getTracks()) track.stop();
  [recorder, button.ariaPressed, label.textContent] = [null, "false", "Record"];
  const type = pieces[0]?.type.split(";")[0] || "audio/webm";
  const name = `recording-${++recordings}.${type.split("/")[1]}`;
  attach(new File(pieces, name, { type }), { spoken: true });
}

button.onclick = singleClick(() => toggleRecording().catch((error) => showProblem(error.message)));
