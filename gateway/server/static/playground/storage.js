// What the browser keeps of small things: for this tab alone, or for every tab and visit.

import { showProblem } from "./problem.js";

const PREFIX = "omni-gateway.";

export function warnNotSaved(error) {
  showProblem(`This browser cannot save the page, so a reload would lose it: ${error.message}`);
}

/** Even naming a storage area throws if the browser blocks it. The page works without one. */
function area(name) {
  return {
    get(key) {
      try {
        return window[name].getItem(PREFIX + key);
      } catch {
        return null;
      }
    },
    set(key, text) {
      try {
        if (text) window[name].setItem(PREFIX + key, text);
        else window[name].removeItem(PREFIX + key);
      } catch (error) {
        if (text) warnNotSaved(error);
      }
    },
  };
}

export const tabStorage = area("sessionStorage");
export const browserStorage = area("localStorage");

/** Not crypto.randomUUID, which plain HTTP beyond localhost lacks. */
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
