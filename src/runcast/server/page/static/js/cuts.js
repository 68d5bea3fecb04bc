// Where the source of a growing text can be cut, so that what comes before is not parsed again.

// No block changes its kind later than this many characters into its first line.
const DECIDED = 40;
// Inline markup this close to the end may still be open.
const UNSETTLED = 200;

/** Where the last block starts, if those before it are finished; otherwise zero. */
export function cutBetween(source, blocks) {
  if (blocks.length < 2) return 0;
  const at = Math.max(source.lastIndexOf(blocks.at(-1).raw), 0);
  // Until its first line says more, `2` may be a paragraph or the next item of the list above.
  return source.includes("\n", at) || source.length - at > DECIDED ? at : 0;
}

/**
 * A cut within `block`, the only one in `source`, or undefined. What follows `at` parses as more
 * of the same block when `lead` is put before it, and belongs inside the element `holder`.
 */
export function cutWithin(source, block) {
  const start = source.indexOf(block.raw);
  const lastLine = source.trimEnd().lastIndexOf("\n") + 1;
  const firstLines = (count) => block.raw.split("\n", count).join("\n") + "\n";
  const cut = (at, lead, holder) => (at > start + lead.length ? { at, lead, holder } : undefined);
  if (start < 0) return;
  switch (block.type) {
    case "code":
      return cut(lastLine, block.codeBlockStyle === "indented" ? "" : firstLines(1), "pre");
    case "table":
      return cut(lastLine, firstLines(2), "tbody");
    case "list":
      return cut(source.lastIndexOf(block.items.at(-1).raw), "", "ul, ol");
    case "paragraph":
      return cut(start + lastPlainLetter(block), "", "p");
  }
}

/** The offset of a late letter outside all inline markup. A letter can only start a paragraph. */
function lastPlainLetter({ tokens, text }) {
  let offset = 0;
  let found = 0;
  for (const { type, raw } of tokens) {
    const settled = raw.slice(0, Math.max(text.length - UNSETTLED - offset, 0));
    const letter = type === "text" ? settled.search(/\p{L}\P{L}*$/u) : -1;
    if (letter >= 0) found = offset + letter;
    offset += raw.length;
  }
  return found;
}
