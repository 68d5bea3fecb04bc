// Requests to the server. Paths are relative, so the page works under any prefix.

import { ask } from "./dialog.js";
import { tabStorage } from "./storage.js";

/** The server's own "no", as opposed to a failure of the network or of a proxy. */
export class Refusal extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export const chatPath = (threadId, rest) => `api/v1/chat/${encodeURIComponent(threadId)}/${rest}`;

/** `crypto.randomUUID` is missing on a plain-http origin. */
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export async function requestJson(method, path, options = {}) {
  const response = await request(method, path, options);
  return response.json();
}

/** A successful response. If the server wants a token, this asks for it and tries again. */
export async function request(method, path, options = {}) {
  const token = tabStorage.get("token");
  const response = await fetch(path, {
    method,
    signal: options.signal,
    body: options.body && JSON.stringify(options.body),
    headers: {
      accept: "application/json",
      ...(options.body && { "content-type": "application/json" }),
      ...(token && { authorization: `Bearer ${token}` }),
      ...options.headers,
    },
  }).catch((cause) => {
    throw new Error("The server cannot be reached.", { cause });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const challenge = response.headers.get("www-authenticate") ?? "";
  if (response.status === 401 && /^bearer\b/i.test(challenge) && (await replaceToken(token))) {
    return request(method, path, options);
  }
  if (body?.message && (body.code || body.error)) throw new Refusal(response.status, body);
  throw new Error(`The server answered with status ${response.status}.`);
}

let prompting = null;

/** Requests that are refused together share one prompt. */
async function replaceToken(refused) {
  if (tabStorage.get("token") !== refused) return true;
  prompting ??= ask({
    title: "This server needs a token",
    text: refused ? "That token was not accepted." : "It is kept until you close this tab.",
    field: { label: "Token", input: { type: "password", pattern: "[ -~]+" } },
    action: "Continue",
  });
  const token = await prompting;
  prompting = null;
  if (token) tabStorage.set("token", token);
  return Boolean(token);
}
