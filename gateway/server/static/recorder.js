// Record from the microphone. The recording becomes an attachment like any other.

import { attach } from "./attachments.js";
import { byId, clock } from "./dom.js";

const MAX_S = 3600;
const button = byId("record");
const label = button.querySelector("span");
let recorder = null;
let recorded = Promise.resolve();
let recordings = 0;

/** Resolves once any recording that is running has been attached. */
export function stopRecording() {
  if (recorder?.state === "recording") recorder.stop();
  return recorded;
}

export async function toggleRecording() {
  if (recorder) return stopRecording();
  if (!navigator.mediaDevices) {
    throw new Error("Browsers offer the microphone only to pages on localhost or HTTPS.");
  }
  button.disabled = true;
  const stream = await navigator.mediaDevices
    .getUserMedia({ audio: true })
    .catch((error) => Promise.reject(new Error(`The microphone cannot be used: ${error.message}`)))
    .finally(() => (button.disabled = false));
  recorded = record(stream);
}

async function record(stream) {
  const pieces = [];
  const began = performance.now();
  recorder = new MediaRecorder(stream);
  recorder.ondataavailable = (event) => pieces.push(event.data);
  const stopped = new Promise((resolve) => (recorder.onstop = resolve));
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
  stream.getTracks().forEach((track) => track.stop());
  [recorder, button.ariaPressed, label.textContent] = [null, "false", "Record"];
  const type = pieces[0]?.type.split(";")[0] || "audio/webm";
  attach(new File(pieces, `recording-${++recordings}.${type.split("/")[1]}`, { type }));
}
