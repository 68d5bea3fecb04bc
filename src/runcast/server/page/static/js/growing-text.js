// Markdown that arrives in pieces. It is drawn once a frame, and only its tail is drawn again.
//
// Finished blocks are drawn once. A long unfinished block is drawn in pieces that are joined
// inside its element, and once more as a whole when it ends: the result is that of one `render`.

import { cutBetween, cutWithin } from "./cuts.js";
import { h } from "./dom.js";
import { blocksOf, render } from "./markdown.js";

const MAX_TAIL = 800;
const FRAME_BUDGET_MS = 8;

export class GrowingText {
  element = h("div", { className: "markdown" });
  text = "";
  #tail = "";
  #tailNodes = [];
  /** The long unfinished block: its `source` before the tail, `element`, `holder` and `lead`. */
  #open = null;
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
    this.#clearTail();
    // A link's definition can stand anywhere in the text.
    if (this.#hasDefinitions || this.#tail.includes("]:")) {
      this.element.replaceChildren(render(this.text));
    } else {
      this.#closeBlocks(this.#tail.length);
    }
  }

  #onFrame = () => {
    const began = performance.now();
    this.#frame = began < this.#restUntil ? requestAnimationFrame(this.#onFrame) : 0;
    if (this.#frame) return;
    this.#draw();
    // Some blocks cannot be cut, such as one long quotation. They are drawn less often instead.
    const cost = performance.now() - began;
    if (cost > FRAME_BUDGET_MS) this.#restUntil = began + cost * 4;
  };

  #draw() {
    this.#clearTail();
    const blocks = blocksOf(this.#source);
    this.#hasDefinitions ||= blocks.some((block) => block.type === "def");
    const finished = cutBetween(this.#source, blocks);
    if (finished) this.#closeBlocks(finished - this.#lead.length);
    if (this.#tail.length > MAX_TAIL && (finished || blocks.length === 1)) {
      const cut = cutWithin(this.#source, blocks.at(-1));
      if (cut) this.#keepPiece(cut);
    }
    this.#tailNodes = this.#attach(render(this.#source));
  }

  get #lead() {
    return this.#open?.lead ?? "";
  }

  get #source() {
    return this.#lead + this.#tail;
  }

  #clearTail() {
    for (const node of this.#tailNodes.splice(0)) node.remove();
  }

  #take(length) {
    const taken = this.#tail.slice(0, length);
    this.#tail = this.#tail.slice(length);
    return taken;
  }

  #closeBlocks(length) {
    this.#open?.element.remove();
    this.element.append(render((this.#open?.source ?? "") + this.#take(length)));
    this.#open = null;
  }

  #keepPiece({ at, lead, holder }) {
    const piece = render(this.#source.slice(0, at));
    const [element, found] = [piece.firstElementChild, piece.querySelector(holder)];
    if (!found || (this.#open && this.#open.selector !== holder)) return;
    const source = this.#take(at - this.#lead.length);
    this.#attach(piece);
    this.#open ??= { source: "", element, holder: found, selector: holder, lead };
    this.#open.source += source;
  }

  /** Add a fragment, whose first block continues the open one. Returns the nodes added. */
  #attach(fragment) {
    const first = fragment.firstElementChild;
    const holder = this.#open && fragment.querySelector(this.#open.selector);
    const continued = holder && first.contains(holder) ? [...holder.childNodes] : [];
    if (continued.length) {
      this.#open.holder.append(...continued);
      first.remove();
    }
    const added = [...continued, ...fragment.childNodes];
    this.element.append(fragment);
    return added;
  }
}
