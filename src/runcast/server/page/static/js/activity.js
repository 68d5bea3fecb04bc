// What the agent did on the way to an answer: its plan, reasoning and steps, each foldable.

import { h, icon } from "./dom.js";
import { duration, excerpt, indented } from "./format.js";
import { GrowingText } from "./growing-text.js";

export class Activity {
  element = h("div", { className: "activity" });
  #reasoning = null;

  addPlan({ steps, summary }) {
    const items = steps.map(({ action, reason }) =>
      h("li", {}, h("code", {}, action), " ", reason),
    );
    const heading = [icon("plan"), h("b", {}, "Plan"), gist(summary)];
    this.#addFold("plan", heading, h("ol", {}, items)).open = true;
  }

  addReasoning(content) {
    if (!this.#reasoning) {
      const text = new GrowingText();
      const heading = [icon("reasoning"), h("b", {}, "Reasoning"), gist("")];
      const fold = this.#addFold("reasoning", heading, text.element);
      fold.open = true;
      this.#reasoning = { text, fold };
      fold.firstElementChild.onclick = () => fold.classList.add("chosen");
    }
    this.#reasoning.text.append(content);
  }

  /** The reasoning folds itself away when something else follows, unless the reader chose. */
  endReasoning() {
    if (!this.#reasoning) return;
    const { text, fold } = this.#reasoning;
    text.finish();
    fold.querySelector(".gist").textContent = excerpt(text.element.textContent, 120);
    fold.open &&= fold.classList.contains("chosen");
    this.#reasoning = null;
  }

  addStep({ toolName, toolInput, toolOutput, durationMs, status }) {
    this.endReasoning();
    const trouble = status === "ok" ? "" : status;
    const heading = [
      icon(trouble ? "cross" : "check"),
      h("code", {}, toolName),
      gist(toolInput),
      trouble && h("span", { className: "mark" }, trouble),
      h("span", { className: "duration" }, duration(durationMs)),
    ];
    const body = h("dl", {}, field("Input", toolInput), field("Output", toolOutput));
    this.#addFold("step", heading, body);
  }

  #addFold(className, heading, body) {
    const summary = h("summary", {}, heading, icon("chevron"));
    return this.element.appendChild(h("details", { className }, summary, h("div", {}, body)));
  }
}

const gist = (text) => h("span", { className: "gist" }, excerpt(text, 120));

const field = (name, text) => [
  h("dt", {}, name),
  h("dd", {}, h("pre", { tabIndex: 0 }, indented(text))),
];
