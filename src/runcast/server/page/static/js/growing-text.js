// Markdown that arrives in pieces. It is drawn once a frame, and only its tail is drawn again.
//
// Finished blocks are drawn once. A long unfinished block is drawn in pieces that are joined
// inside its element, and once more as a whole when it ends: the result is that of one `render`.

import { cutBetween, cutWithin } from "./cuts.js";
import { h } from "./dom.js";
import { blocksOf, render } from "./markdown.js";

const MAX_TAIL = 800;
const FRAME_BUDGET_MS = 8;

const noPieces = () => ({ source: "", nodes: [], lead: "", path: [] });

export class GrowingText {
  element = h("div", { className: "markdown" });
  text = "";
  /** What is already drawn of the unfinished block, and how the tail continues it. */
  #pieces = noPieces();
  #tail = "";
  #tailNodes = [];
  #hasDefinitions = false;
  #frame = 0;
  #restUntil = 0;

  append(text) {
    this.text += text;
    this.#tail += text.replaceAll("\r", "");
    this.#frame ||= requestAnimationFrame(this.#onFrame);
  }

  finish() {
    cancelAnimationFrame(this.#frame);
    removeAll(this.#tailNodes);
    this.#takeBackPieces();
    // A link's definition can stand anywhere in the text.
    if (this.#hasDefinitions || this.#tail.includes("]:")) {
      this.element.replaceChildren(render(this.text.replaceAll("\r", "")));
    } else {
      this.element.append(render(this.#tail));
    }
  }

  #onFrame = () => {
    const began = performance.now();
    this.#frame = began < this.#restUntil ? requestAnimationFrame(this.#onFrame) : 0;
    if (this.#frame) return;
    removeAll(this.#tailNodes);
    this.#shortenTail();
    this.#tailNodes = join(this.element, render(this.#source), this.#pieces.path);
    // A few blocks cannot be cut, such as one endless line of code. They are drawn less often.
    const cost = performance.now() - began;
    if (cost > FRAME_BUDGET_MS) this.#restUntil = began + cost * 3;
  };

  get #source() {
    return this.#pieces.lead + this.#tail;
  }

  #shortenTail() {
    const blocks = blocksOf(this.#source);
    this.#hasDefinitions ||= blocks.some((block) => block.type === "def");
    const finished = cutBetween(this.#source, blocks);
    if (finished && this.#pieces.source) {
      this.#takeBackPieces();
      this.#shortenTail();
    } else if (finished) {
      this.element.append(render(this.#take(finished)));
    } else if (blocks.length === 1 && this.#tail.length > MAX_TAIL) {
      const cut = cutWithin(this.#source, blocks[0]);
      if (cut?.at > this.#pieces.lead.length) this.#keepPiece(cut);
    }
  }

  #keepPiece({ at, lead, path }) {
    const pieces = this.#pieces;
    const added = join(this.element, render(this.#source.slice(0, at)), pieces.path);
    pieces.nodes.push(...added.filter((node) => node.parentNode === this.element));
    pieces.source += this.#take(at - pieces.lead.length);
    Object.assign(pieces, { lead, path });
  }

  #takeBackPieces() {
    removeAll(this.#pieces.nodes);
    this.#tail = this.#pieces.source + this.#tail;
    this.#pieces = noPieces();
  }

  #take(length) {
    const taken = this.#tail.slice(0, length);
    this.#tail = this.#tail.slice(length);
    return taken;
  }
}

function removeAll(nodes) {
  for (const node of nodes) node.remove();
}

/**
 * Move the children of `from` to the end of `into`. Along `path`, the first elements of `from`
 * continue the last ones of `into`. Returns the nodes that were moved.
 */
function join(into, from, [selector, ...deeper]) {
  const moved = [];
  const first = selector && from.querySelector(selector);
  if (first?.parentNode === from) {
    // A tight list's items have no paragraphs, and two pieces may differ on whether it is tight.
    const last = into.lastElementChild?.matches(selector) ? into.lastElementChild : into;
    moved.push(...join(last, first, deeper));
    while (first.parentNode) from.firstChild.remove();
  }
  while (from.firstChild) moved.push(into.appendChild(from.firstChild));
  return moved;
}
