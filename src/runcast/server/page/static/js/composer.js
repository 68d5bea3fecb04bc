// The message box, with its Send and Stop buttons.

import { byId } from "./dom.js";

// Safari ends a composition before the keydown of the Enter that ended it, but gives this code.
const INPUT_METHOD_KEY = 229;

export class Composer {
  #box = byId("message");
  #busy = true;

  constructor({ send, stop }) {
    const form = byId("composer");
    form.onsubmit = (event) => {
      event.preventDefault();
      const text = this.text.trim();
      if (this.#busy || !text) return;
      this.text = "";
      send(text);
    };
    byId("stop").onclick = () => {
      stop();
      this.focus();
    };
    this.#box.oninput = () => this.#refresh();
    this.#box.onkeydown = (event) => {
      if (event.isComposing || event.keyCode === INPUT_METHOD_KEY) return;
      if (event.key === "Escape") stop();
      if (event.key === "Enter" && !event.shiftKey && !hasTouchKeyboard()) {
        event.preventDefault();
        form.requestSubmit();
      }
    };
  }

  get text() {
    return this.#box.value;
  }

  set text(text) {
    this.#box.value = text;
    this.#refresh();
  }

  focus() {
    if (!hasTouchKeyboard()) this.#box.focus();
  }

  show({ busy, running }) {
    this.#busy = busy;
    byId("stop").hidden = !running;
    byId("send").hidden = running;
    this.#refresh();
  }

  #refresh() {
    byId("send").disabled = this.#busy || !this.text.trim();
    this.#box.style.height = "auto";
    this.#box.style.height = `${this.#box.scrollHeight}px`;
  }
}

/** It has no Shift+Enter, and focus makes it cover half of the screen. */
const hasTouchKeyboard = () => matchMedia("(pointer: coarse)").matches;
