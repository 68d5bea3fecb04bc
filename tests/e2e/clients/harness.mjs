// What the checks share: the real clients as browser tabs, and a small runner.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

export const [rawUrl, agentId, ...extra] = process.argv.slice(2);
if (!agentId || extra.length || !/^https?:\/\/./.test(rawUrl)) {
  console.error("usage: node FILE.mjs RUNTIME_URL AGENT_ID");
  process.exit(2);
}
export const runtimeUrl = rawUrl.replace(/\/$/, "");
export const agentUrl = `${runtimeUrl}/agent/${encodeURIComponent(agentId)}`;
const CHECK_TIMEOUT_MS = 20_000;

// These are read at import time, hence the dynamic imports.
process.env.COPILOTKIT_TELEMETRY_DISABLED = "true";
process.env.DO_NOT_TRACK = "1";
delete process.env.SUPPRESS_TRANSFORMATION_WARNINGS;
const { HttpAgent } = await import("@ag-ui/client");
const { CopilotKitCore, ɵcreateThreadStore } = await import("@copilotkit/core");
// The core only fetches /info when it believes it is in a browser.
globalThis.window = { location: new URL(runtimeUrl) };

// The clients log each failure at length. Keep only their protocol warnings.
const protocolWarnings = new Set();
console.error = () => {};
console.warn = (first) => {
  if (String(first).startsWith("[ag-ui]")) protocolWarnings.add(String(first));
};
// A broken stream can also reject inside a client; the check in hand reports it.
let strayError;
process.on("unhandledRejection", (error) => (strayError ??= error));

let passed = 0;
let total = 0;

export async function check(name, body) {
  total += 1;
  strayError = undefined;
  let timer;
  const deadline = new Promise((_, reject) => {
    timer = setTimeout(reject, CHECK_TIMEOUT_MS, new Error("timed out"));
  });
  try {
    const note = await Promise.race([body(), deadline]);
    if (strayError) throw strayError;
    passed += 1;
    console.log(`PASS ${name}${note ? ` (${note})` : ""}`);
  } catch (error) {
    console.log(`FAIL ${name}: ${String(error?.message ?? error).replace(/\s+/g, " ").slice(0, 400)}`);
  } finally {
    clearTimeout(timer);
  }
}

export function expect(condition, complaint) {
  if (!condition) throw new Error(complaint);
}

export function expectSame(actual, wanted, what) {
  const [a, w] = [JSON.stringify(actual), JSON.stringify(wanted)];
  expect(a === w, `${what}: wanted ${w?.slice(0, 180)}, got ${a?.slice(0, 180)}`);
}

export async function until(condition, what) {
  const giveUp = Date.now() + CHECK_TIMEOUT_MS / 2;
  while (!condition()) {
    expect(Date.now() < giveUp, `gave up waiting for ${what}`);
    await sleep(5);
  }
}

export const prompt = (n, ms) => `tokens ${n} every ${ms}`;
export const words = (n) => Array.from({ length: n }, (_, i) => `w${i} `).join("");
export const turn = (n, ms) => [`user: ${prompt(n, ms)}`, `assistant: ${words(n)}`];

/** One browser tab: an agent handle plus everything it has seen. */
export class Tab {
  events = [];
  errors = [];

  constructor(agent, core) {
    this.agent = agent;
    this.core = core;
    agent.subscribe({ onEvent: ({ event }) => void this.events.push({ ...event, seenAt: Date.now() }) });
    core?.subscribe({ onError: (report) => void this.errors.push(report) });
  }

  get threadId() {
    return this.agent.threadId;
  }

  get chat() {
    return this.agent.messages.filter((m) => m.role === "user" || m.role === "assistant");
  }

  get transcript() {
    return this.chat.map((m) => `${m.role}: ${m.content}`);
  }

  get deltas() {
    return this.events.filter((e) => e.type === "TEXT_MESSAGE_CONTENT");
  }

  expectNoErrors() {
    const [first] = this.errors;
    expect(!first, `client error ${first?.code}: ${first?.error?.message}`);
  }

  /** Sends a message and leaves any client errors for the caller to inspect. */
  async attempt(text) {
    this.events = [];
    this.agent.addMessage({ id: randomUUID(), role: "user", content: text });
    await (this.core ? this.core.runAgent({ agent: this.agent }) : this.agent.runAgent());
  }

  async say(text) {
    await this.attempt(text);
    this.expectNoErrors();
    const last = this.events.at(-1);
    expectSame(last?.type, "RUN_FINISHED", `last event${last?.message ? ` (${last.message})` : ""}`);
  }

  /** Starts a run and returns once text is flowing; `done` settles at its end. */
  async startSaying(text) {
    const done = this.say(text);
    done.catch(() => {});
    await Promise.race([done, until(() => this.deltas.length >= 2, "the first deltas")]);
    return { done };
  }

  async connect() {
    this.events = [];
    await (this.core ? this.core.connectAgent({ agent: this.agent }) : this.agent.connectAgent());
    this.expectNoErrors();
  }
}

export async function copilotTab(transport, threadId = randomUUID(), id = agentId) {
  const core = new CopilotKitCore({ runtimeUrl, runtimeTransport: transport });
  let failure;
  core.subscribe({ onError: ({ error }) => void (failure ??= error) });
  await until(() => failure || core.runtimeConnectionStatus === "connected", "runtime info");
  if (failure) throw failure;
  const agent = core.getAgent(id);
  expect(agent, `runtime info lists [${Object.keys(core.agents)}], not ${id}`);
  agent.threadId = threadId;
  return new Tab(agent, core);
}

// The core skips event verification on connect. This client does not.
class VerifyingReader extends HttpAgent {
  connect(input) {
    return this.run(input);
  }
}

export const plainTab = (id = agentId) =>
  new Tab(new HttpAgent({ url: `${runtimeUrl}/agent/${id}/run`, threadId: randomUUID() }));
export const readerTab = (threadId) => new Tab(new VerifyingReader({ url: `${agentUrl}/connect`, threadId }));

export async function twoTurns(tab) {
  await tab.say(prompt(3, 1));
  await tab.say(prompt(4, 1));
  return tab;
}
export const TWO_TURNS = [...turn(3, 1), ...turn(4, 1)];

export function expectSameChat(reader, writer) {
  expectSame(reader.transcript, writer.transcript, "history");
  const ids = (tab) => tab.chat.map((m) => m.id);
  expectSame(ids(reader), ids(writer), "message ids");
}

export async function postStop(transport, threadId, body) {
  const [url, payload] =
    transport === "rest"
      ? [`${agentUrl}/stop/${encodeURIComponent(threadId)}`, body]
      : [runtimeUrl, { method: "agent/stop", params: { agentId, threadId }, body }];
  const response = await fetch(url, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: payload && JSON.stringify(payload),
  });
  expectSame(response.status, 200, "stop status");
  return response.json();
}

export function expectCancelled(tab, n) {
  expectSame(tab.events.at(-1)?.outcome, { type: "cancelled" }, "outcome");
  const text = tab.chat.at(-1)?.content ?? "";
  expect(text && text !== words(n) && words(n).startsWith(text), `not a partial reply: ${text}`);
}

/** The thread list that `useThreads` wraps. `body` gets its threads, the store, and a wait for more. */
export async function withThreadStore(tab, context, body) {
  const store = ɵcreateThreadStore({ fetch: tab.core.ɵruntimeFetch });
  const settled = async () => {
    await until(() => !store.getState().isLoading && !store.getState().isFetchingNextPage, "the thread list");
    if (store.getState().error) throw store.getState().error;
    return store.getState().threads;
  };
  store.start();
  try {
    store.setContext({ runtimeUrl, agentId, ...context });
    return await body(await settled(), store, settled);
  } finally {
    store.stop();
  }
}

export async function finish() {
  await check("the clients had nothing to strip or repair", async () => {
    expect(passed > 0, "nothing was exercised");
    expect(protocolWarnings.size === 0, [...protocolWarnings].join(" | "));
  });

  process.stdout.write(`${passed} of ${total} checks pass\n`, () => process.exit(passed === total ? 0 : 1));
}
