// Building elements. A string given to `h` is always text, never markup.

export const byId = (id) => document.getElementById(id);

/** `h("a", {href}, "text")`. Children that are false, null, undefined or "" are left out. */
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function icon(name) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const picture = svg("svg");
  picture.setAttribute("class", `icon ${name}`);
  picture.ariaHidden = "true";
  picture.appendChild(svg("use")).setAttribute("href", `#i-${name}`);
  return picture;
}

export function button(label, onclick, className = "") {
  return h("button", { type: "button", className, onclick }, label);
}

export function iconButton(name, label, onclick) {
  const properties = { type: "button", className: "icon-button", title: label, ariaLabel: label };
  return h("button", { ...properties, onclick }, icon(name));
}

export function copyButton(label, getText) {
  const element = iconButton("copy", label, async () => {
    await copy(getText());
    element.replaceChildren(icon("check"));
    announce("Copied.");
    setTimeout(() => element.replaceChildren(icon("copy")), 1500);
  });
  return element;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A plain-http origin has no clipboard API.
  const focused = document.activeElement;
  const holder = document.body.appendChild(h("textarea", { className: "unseen", value: text }));
  holder.select();
  document.execCommand("copy");
  holder.remove();
  focused.focus();
}

/** Say something to a screen reader. */
export function announce(text) {
  byId("announcer").replaceChildren(h("p", {}, text));
}

/** Show a line above the message box, or clear it. */
export function notify(text = "", retry = null) {
  const line = text && h("p", {}, h("span", {}, text), retry && button("Retry", retry));
  byId("notice").replaceChildren(...(line ? [line] : []));
}
