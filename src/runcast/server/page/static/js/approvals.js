// The tool calls that a paused run waits on.

import { button, h, icon } from "./dom.js";
import { indented } from "./format.js";

/** One card for each call. `onDecided` gets the decisions once every card has one. */
export function approvalCards(approvals, onDecided) {
  const decisions = [];
  const cards = approvals.map(({ id, toolName, toolInput }) => {
    const decide = (approved) => () => {
      choices.replaceChildren(approved ? "Approved" : "Denied");
      decisions.push({ id, approved });
      if (decisions.length === approvals.length) onDecided(decisions);
      else cards.find((card) => card.querySelector("button")).focus();
    };
    const choices = h(
      "div",
      { className: "choices" },
      button("Deny", decide(false)),
      button("Approve", decide(true), "primary"),
    );
    return h(
      "div",
      { className: "approval", role: "group", ariaLabel: `Approval of ${toolName}`, tabIndex: -1 },
      h("p", {}, icon("shield"), h("span", {}, "Allow ", h("code", {}, toolName), " to run?")),
      h("pre", { tabIndex: 0 }, indented(toolInput)),
      choices,
    );
  });
  return h("div", { className: "approvals" }, cards);
}
