// Numbers and tool data as people read them.

export function duration(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  const seconds = Math.round(milliseconds / 1000);
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

export function usage({ inputTokens, outputTokens }) {
  const count = (tokens, way) => tokens != null && `${tokens.toLocaleString()} ${way}`;
  const counts = [count(inputTokens, "in"), count(outputTokens, "out")].filter(Boolean);
  return counts.length > 0 && `tokens: ${counts.join(", ")}`;
}

/** The first `length` characters, on one line. */
export function excerpt(text, length) {
  const start = text.trimStart().slice(0, length * 4);
  const characters = [...start.replace(/[\s\p{Cc}]+/gu, " ").trim()];
  return characters.slice(0, length).join("") + (characters.length > length ? "…" : "");
}

/** JSON, indented, if that changes nothing but its spacing: people approve what they see. */
export function indented(text) {
  const squeezed = (json) => json.replace(/\s/g, "");
  try {
    const laidOut = JSON.stringify(JSON.parse(text), null, 2);
    return squeezed(laidOut) === squeezed(text) ? laidOut : text;
  } catch {
    return text;
  }
}
