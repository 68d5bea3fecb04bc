// Follows one run to its end, over whatever works: the stream, a resumed stream, the synchronous
// route, or the history. Every request names the run, so none can ask the model a second time.

import { Refusal, chatPath, requestJson } from "./api.js";
import { readEvents } from "./sse.js";

const POLL_MS = 1000;
const MAX_BACKOFF_MS = 4000;
const RESUMES_BEFORE_POLLING = 2;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A server that is restarting or overloaded may yet answer. */
const isFinal = (error) => error instanceof Refusal && error.status < 500;

export class Run {
  #threadId;
  #id;
  #signal;
  #listener;
  #cursor;
  #connections = 0;
  #over = false;

  /** `listener` has `event(name, data)` and `connection(isUp)`. `signal` leaves the run going. */
  constructor(threadId, id, signal, listener) {
    this.#threadId = threadId;
    this.#id = id;
    this.#signal = signal;
    this.#listener = listener;
  }

  /**
   * Start the run with `request`, or join it if that is null. Resolves to `{ending}`, the last
   * event's data, or to `{history}` if the end was not streamed. Throws if the run did not start.
   */
  async follow(request, streaming) {
    try {
      const body = request && { ...request.body, streamId: this.#id, onDisconnect: "continue" };
      if (request) {
        const ending = streaming && (await this.#read("POST", request.streamPath, body));
        if (ending) return { ending };
        if (!this.#connections) return { history: await this.#post(request.path, body) };
      }
      const ending = streaming && (await this.#resume());
      return ending ? { ending } : { history: await this.#awaitEnd() };
    } finally {
      this.#over = true;
    }
  }

  /** A stop can overtake the request that starts the run, so it is repeated until it lands. */
  async stop() {
    const options = { body: { streamId: this.#id } };
    while (!this.#over) {
      if ((await requestJson("POST", chatPath(this.#threadId, "stop"), options)).stopped) return;
      await sleep(250);
    }
  }

  /** One connection. Gives the run's ending, or nothing if the connection ended first. */
  async #read(method, path, body) {
    const options = { body, cursor: this.#cursor, signal: this.#signal };
    try {
      for await (const { id, event, data } of readEvents(method, path, options)) {
        this.#cursor = id ?? this.#cursor;
        if (event === "done") return data;
        // An error with no id ends this connection, not the run.
        if (event === "error") return id && { status: "failed", error: data };
        if (event === "connected") {
          this.#connections++;
          this.#listener.connection(true);
        }
        this.#listener.event(event, data);
      }
    } catch (error) {
      if (body && error instanceof Refusal) throw error;
    }
    this.#signal.throwIfAborted();
  }

  /** Reconnects until the run ends, or until the server proves reachable but not by a stream. */
  async #resume() {
    const path = chatPath(this.#threadId, `stream?streamId=${encodeURIComponent(this.#id)}`);
    for (let failures = 0; failures < RESUMES_BEFORE_POLLING;) {
      const [connections, cursor] = [this.#connections, this.#cursor];
      const ending = await this.#read("GET", path);
      if (ending) return ending;
      if (this.#cursor !== cursor) continue;
      if (!this.#isLive(await this.#history())) return;
      failures = this.#connections === connections ? failures + 1 : 0;
      await sleep(POLL_MS / 2);
    }
  }

  /** Even if the response is an error or never comes, the history knows whether the run began. */
  async #post(path, body) {
    try {
      await requestJson("POST", path, { body, signal: this.#signal });
    } catch (error) {
      const history = await this.#readHistory().catch(() => null);
      if (history?.streamId !== this.#id) throw error;
    }
    return this.#awaitEnd();
  }

  async #awaitEnd() {
    for (;;) {
      const history = await this.#history();
      if (!this.#isLive(history)) return history;
      await sleep(POLL_MS);
    }
  }

  #isLive(history) {
    return history.running && history.streamId === this.#id;
  }

  /** Waits for as long as the server is away. */
  async #history() {
    for (let pause = 250; ; pause = Math.min(pause * 2, MAX_BACKOFF_MS)) {
      try {
        const history = await this.#readHistory();
        this.#listener.connection(true);
        return history;
      } catch (error) {
        if (isFinal(error) || this.#signal.aborted) throw error;
        this.#listener.connection(false);
        await sleep(pause);
      }
    }
  }

  #readHistory() {
    return requestJson("GET", chatPath(this.#threadId, "messages"), { signal: this.#signal });
  }
}
