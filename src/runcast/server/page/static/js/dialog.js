// A modal question.

import { button, h } from "./dom.js";

/**
 * Resolves to the answer, or to null if it is dismissed. `field` holds the `label` and the
 * properties of a text box; without one, the answer is "".
 */
export function ask({ title, text, field, action, tone = "primary" }) {
  const input = field && h("input", { required: true, autofocus: true, ...field.input });
  const cancel = button("Cancel", () => dialog.close());
  const form = h(
    "form",
    { method: "dialog" },
    h("h2", {}, title),
    text && h("p", {}, text),
    field && h("label", {}, field.label, input),
    h(
      "div",
      { className: "choices" },
      cancel,
      h("button", { className: tone, value: "yes" }, action),
    ),
  );
  const dialog = document.body.appendChild(h("dialog", { ariaLabel: title }, form));
  dialog.showModal();
  input?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? (input?.value.trim() ?? "") : null);
    };
  });
}
