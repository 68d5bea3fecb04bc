// Reads the chat API's event stream with `fetch`, which unlike `EventSource` can send a token.

import { request } from "./api.js";

// The server sends `connected` at once, so a longer wait means that a proxy is buffering.
const FIRST_EVENT_MS = 5000;
// It then sends a heartbeat after 15 s of silence, unless it is configured otherwise.
const SILENCE_MS = 45000;

/** Yields `{id, event, data}`. Throws if the connection fails or falls silent. */
export async function* readEvents(method, path, { body, cursor, signal }) {
  const connection = new AbortController();
  const hangUp = () => connection.abort();
  let timer = setTimeout(hangUp, FIRST_EVENT_MS);
  try {
    const response = await request(method, path, {
      body,
      headers: { accept: "text/event-stream", ...(cursor && { "last-event-id": cursor }) },
      signal: AbortSignal.any([signal, connection.signal]),
    });
    if (response.status === 204) return;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    let id;
    for (let chunk; !(chunk = await reader.read()).done;) {
      clearTimeout(timer);
      timer = setTimeout(hangUp, SILENCE_MS);
      const lines = chunk.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) {
        if (line.startsWith("id: ")) id = line.slice(4);
        else if (line.startsWith("data: ")) yield { ...JSON.parse(line.slice(6)), id };
        else if (!line) id = undefined;
      }
    }
  } finally {
    clearTimeout(timer);
    hangUp();
  }
}
