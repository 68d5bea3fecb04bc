// Markdown to safe elements. This is the only place where a string becomes markup.

import "../vendor/dompurify/purify.min.js";
import highlighter from "../vendor/highlight/highlight.min.js";
import { Marked } from "../vendor/marked/marked.esm.js";
import { copyButton, h } from "./dom.js";

const MAX_HIGHLIGHTED = 20_000;

const ALLOWED = {
  ALLOWED_TAGS: [
    ..."p br hr h1 h2 h3 h4 h5 h6 blockquote ul ol li pre code span".split(" "),
    ..."a strong em del table thead tbody tr th td".split(" "),
  ],
  ALLOWED_ATTR: ["href", "title", "class", "align", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  RETURN_DOM_FRAGMENT: true,
};

const marked = new Marked({
  breaks: true,
  // HTML stays text, but for `<br>`, a table cell's only line break. `false` means "as usual".
  tokenizer: { html() {}, tag: (source) => (/^<br ?\/?>/i.test(source) ? false : undefined) },
  renderer: {
    // Loading an image would tell its host whatever the model put in the address.
    image(token) {
      const text = `Image: ${token.text || token.href}`;
      return this.link({ ...token, text, tokens: [{ type: "text", raw: text, text }] });
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

/** The top-level blocks, as marked's tokens. None if they nest too deeply to parse. */
export function blocksOf(source) {
  try {
    return marked.lexer(source).filter((token) => token.type !== "space");
  } catch {
    return [];
  }
}

export function render(source) {
  let html;
  try {
    html = marked.parse(source);
  } catch {
    const fragment = new DocumentFragment();
    fragment.append(h("p", { className: "verbatim" }, source));
    return fragment;
  }
  const fragment = DOMPurify.sanitize(html, ALLOWED);
  for (const link of fragment.querySelectorAll("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  for (const block of fragment.children) block.dir = "auto";
  fragment.querySelectorAll("pre").forEach(frameCode);
  fragment.querySelectorAll("table").forEach(frameTable);
  return fragment;
}

function frameCode(pre) {
  const code = pre.firstElementChild;
  const language = code.className.replace("language-", "");
  if (code.textContent.length <= MAX_HIGHLIGHTED && highlighter.getLanguage(language)) {
    const { value } = highlighter.highlight(code.textContent, { language });
    code.replaceChildren(DOMPurify.sanitize(`<span>${value}</span>`, ALLOWED));
  }
  const copy = copyButton("Copy code", () => pre.textContent.replace(/\n$/, ""));
  const bar = h("div", { className: "bar" }, h("span", {}, language || "text"), copy);
  pre.tabIndex = 0; // So that a keyboard can scroll it.
  wrap(pre, h("div", { className: "code" }, bar));
}

function frameTable(table) {
  wrap(table, h("div", { className: "table", tabIndex: 0 }));
}

function wrap(element, frame) {
  element.replaceWith(frame);
  frame.append(element);
}
