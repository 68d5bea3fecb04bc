// Keeps the end of the conversation in view, unless the reader has scrolled up.

import { byId } from "./dom.js";

const NEAR_PX = 32;
const scroller = byId("scroller");
let following = true;
let lastTop = 0;

export function scrollToEnd() {
  following = true;
  byId("latest").hidden = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

function noticeScroll() {
  const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  if (scroller.scrollTop < lastTop && below > 1) following = false;
  else if (scroller.scrollTop > lastTop && below < NEAR_PX) following = true;
  lastTop = scroller.scrollTop;
  byId("latest").hidden = following || below < NEAR_PX;
}

export function startScrolling() {
  const observer = new ResizeObserver(() => (following ? scrollToEnd() : noticeScroll()));
  observer.observe(byId("messages"));
  observer.observe(scroller);
  scroller.onscroll = noticeScroll;
  byId("latest").onclick = scrollToEnd;
  // What the reader unfolds in a finished answer stays where it is.
  scroller.onclick = ({ target }) => {
    if (target.closest('[aria-busy="false"] summary')) following = false;
  };
}
