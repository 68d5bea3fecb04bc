// The two kinds of message: a question, and the answer that one run gives.

import { Activity } from "./activity.js";
import { button, copyButton, h, icon, iconButton } from "./dom.js";
import { duration, excerpt, usage } from "./format.js";
import { GrowingText } from "./growing-text.js";

const MAX_SPOKEN = 2000;
const STOPS = { shutdown: "Stopped: the server shut down", orphan: "Stopped: nobody was watching" };
const FINISHES = { length: "Cut off at the length limit", content_filter: "Cut off by a filter" };

export function question({ content, attachments = [] }) {
  return h(
    "article",
    { className: "question", ariaLabel: "You" },
    h("p", { dir: "auto" }, content),
    attachments.map(({ name, mediaType }) => h("span", { className: "mark" }, name ?? mediaType)),
  );
}

export class Answer {
  #activity = new Activity();
  #text = new GrowingText();
  #footer = h("div", { className: "working", ariaHidden: "true" }, h("i"), h("i"), h("i"));
  element = h(
    "article",
    { className: "answer", ariaLabel: "Assistant", ariaBusy: "true" },
    this.#activity.element,
    this.#text.element,
    this.#footer,
  );

  /** A finished answer, from the history. */
  static of(message, again) {
    const answer = new Answer();
    if (message.plan) answer.add("plan", message.plan);
    if (message.thinking) answer.add("thinking", { content: message.thinking });
    for (const step of message.steps) answer.add("step", step);
    answer.add("token", { content: message.answer });
    answer.finish(message, again);
    return answer;
  }

  add(event, data) {
    if (event === "plan") this.#activity.addPlan(data);
    else if (event === "thinking") this.#activity.addReasoning(data.content);
    else if (event === "step") this.#activity.addStep(data);
    else if (event === "token") {
      this.#activity.endReasoning();
      this.#text.append(data.content);
    }
  }

  /** `again` asks once more, if that is possible. */
  finish(ending, again) {
    this.#activity.endReasoning();
    this.#text.finish();
    const { text } = this.#text;
    const { error, durationMs, model } = ending;
    const mark = markOf(ending, text);
    const facts = [
      durationMs != null && duration(durationMs),
      model,
      ending.usage && usage(ending.usage),
    ];
    const regenerate = again && !error && iconButton("again", "Regenerate", again);
    if (regenerate) regenerate.classList.add("again");
    const footer = h(
      "div",
      { className: "ending" },
      text && copyButton("Copy answer", () => text),
      regenerate,
      mark && h("span", { className: "mark" }, mark),
      h("span", { className: "facts" }, facts.filter(Boolean).join(" · ")),
    );
    this.#footer.replaceWith(...(error ? [failure(error, again)] : []), footer);
    this.element.ariaBusy = "false";
  }

  /** The finished answer, as a screen reader should hear it. */
  get spoken() {
    const parts = this.element.querySelectorAll(":scope > .markdown, .failure p, .ending .mark");
    return Array.from(parts, (part) => excerpt(part.textContent, MAX_SPOKEN)).join(" ");
  }
}

function markOf({ status, reason, finishReason, error }, text) {
  if (status === "stopped") return STOPS[reason] ?? "Stopped";
  if (error?.code === "MAX_STEPS_EXCEEDED") return "Capped at the step limit";
  if (error) return text && "Cut off";
  return FINISHES[finishReason];
}

function failure({ code, message }, retry) {
  return h(
    "div",
    { className: "failure" },
    icon("alert"),
    h("div", {}, h("p", {}, message), typeof code === "string" && h("small", {}, code)),
    retry && button("Retry", retry, "again"),
  );
}
