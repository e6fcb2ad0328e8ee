// Keeps the end of a growing text in view, unless the reader has scrolled away from it.

import { byId } from "../dom.js";

const NEAR_END_PX = 40;

export function following(change, box = byId("scroller")) {
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
  change();
  // Read either way: the layout that this forces is part of what a change costs.
  const end = box.scrollHeight;
  if (atEnd) box.scrollTop = end;
}

export function scrollToEnd() {
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}
