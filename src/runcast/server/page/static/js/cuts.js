// Where the source of a growing text can be cut, so that what comes before is not parsed again.

// No block changes its kind later than this many characters into its first line.
const DECIDED = 40;
// Inline markup this close to the end may still be open.
const UNSETTLED = 200;
// A last child up to this long is left whole, and the cut goes before it.
const SHORT = 400;

/** Where the last block starts, if those before it are finished; otherwise zero. */
export function cutBetween(source, blocks) {
  if (blocks.length < 2) return 0;
  const at = Math.max(source.lastIndexOf(blocks.at(-1).raw), 0);
  // Until its first line says more, `2` may be a paragraph or the next item of the list above.
  return source.includes("\n", at) || source.length - at > DECIDED ? at : 0;
}

/**
 * A cut within `block`, the last one in `source`, or undefined. What follows `at` parses as more
 * of the same block when `lead` is put before it. `path` has a selector for each element that the
 * cut goes through, outermost first.
 */
export function cutWithin(source, block) {
  const cut = find(block);
  if (!cut) return;
  // Nested tokens have lost their lines' prefixes, so the place is counted from the end.
  const [lines, rest] = [linesOf(source), linesOf(cut.rest)];
  const line = lines.at(-rest.length);
  if (!line?.endsWith(rest[0].trimStart())) return;
  const lineStart = lines.slice(0, -rest.length).reduce((sum, { length }) => sum + length + 1, 0);
  return { ...cut, at: lineStart + (cut.midLine ? line.length - rest[0].length : 0) };
}

/** Without the last lines that hold nothing but a quotation's marks. */
function linesOf(text) {
  const lines = text.split("\n");
  return lines.slice(0, lines.findLastIndex((line) => /[^\s>]/.test(line)) + 1);
}

/** `{rest, lead, path, midLine}`, where `rest` is the token's source after the cut. */
function find(token) {
  switch (token.type) {
    case "code":
      return beforeLastLine(token, token.codeBlockStyle ? 0 : 1, [".code", "pre"]);
    case "table":
      return beforeLastLine(token, 2, [".table", "table", "tbody"]);
    case "list":
      return inside("ul, ol", among(token.items));
    case "list_item":
      return inside("li", among(token.tokens), token.raw.match(/^ *\S+ */)[0]);
    case "blockquote":
      return inside("blockquote", among(token.tokens), "> ");
    case "paragraph":
    case "text":
      return inPlainText(token);
  }
}

function among(tokens) {
  const children = tokens.filter(({ type }) => type !== "space");
  const last = children.at(-1);
  if (last?.raw.length > SHORT) return find(last);
  if (children.length > 1) return { rest: last.raw, lead: "", path: [] };
}

/** The same cut, seen from a container whose first line starts with `marker`. */
function inside(selector, cut, marker = "") {
  if (!cut) return;
  const indent = marker === "> " ? marker : " ".repeat(marker.length);
  const lead = cut.lead || (cut.midLine || !marker ? "" : "\n");
  const marked = marker + lead.replace(/\n(?=.)/g, `\n${indent}`);
  return { ...cut, lead: marked, path: [selector, ...cut.path] };
}

function beforeLastLine({ raw }, openingLines, path) {
  const lines = linesOf(raw);
  const lead = lines.slice(0, openingLines).map((line) => `${line}\n`);
  // The line before the last goes along, since the last may only close the block.
  const rest = lines.slice(-2).join("\n");
  if (lines.length > openingLines + 2) return { rest, lead: lead.join(""), path };
}

/** Before a late space or letter outside all inline markup: neither starts another block. */
function inPlainText({ tokens, text }) {
  let offset = 0;
  let found = 0;
  for (const { type, raw } of tokens) {
    const settled = raw.slice(0, Math.max(text.length - UNSETTLED - offset, 0));
    const at = type === "text" ? settled.search(/(?<=\S)[ \p{L}][^ \p{L}]*$/u) : -1;
    if (at >= 0) found = offset + at;
    offset += raw.length;
  }
  // A paragraph would lose a first space that is not an entity.
  const lead = text[found] === " " ? "&#32;" : "";
  if (found) return { rest: text.slice(found), lead, path: ["p"], midLine: true };
}
