// The open thread: its messages, and the run in flight.

import { chatPath, newId, requestJson } from "./api.js";
import { approvalCards } from "./approvals.js";
import { announce, h, notify } from "./dom.js";
import { Answer, question } from "./messages.js";
import { Run } from "./run.js";
import { wantsStreaming } from "./settings.js";

export class Conversation {
  element = h("div");
  /** Loading, or following a run. */
  busy = false;
  #run = null;
  #closed = new AbortController();
  #listener;
  /** The last user message, and its element. */
  #asked = null;
  #approvals = null;

  /** `listener` has `changed()`, `stored()`, `acted()` and `unsent(text)`. */
  constructor(id, agentId, listener) {
    this.id = id;
    this.agentId = agentId;
    this.#listener = listener;
  }

  get running() {
    return this.#run !== null;
  }

  get isEmpty() {
    return !this.element.hasChildNodes();
  }

  /** Leave the thread. Its run goes on. */
  close() {
    this.#closed.abort();
  }

  async load() {
    const { signal } = this.#closed;
    this.#setBusy(true);
    try {
      this.#show(await requestJson("GET", chatPath(this.id, "messages"), { signal }));
    } catch (error) {
      if (!signal.aborted) notify(error.message, () => (notify(), this.load()));
    }
  }

  send(content) {
    this.#addQuestion({ id: newId(), content });
    this.#ask();
  }

  stop() {
    this.#run?.stop().catch((error) => notify(`Not stopped. ${error.message}`));
  }

  #show({ agentId, messages, approvals, running, streamId }) {
    this.agentId = messages.length ? agentId : this.agentId;
    this.element.replaceChildren();
    for (const message of messages) {
      if (message.role === "user") this.#addQuestion(message);
      else this.#addAnswer(Answer.of(message, this.#again));
    }
    if (running) return void this.#follow(streamId, null);
    this.#offer(approvals);
    this.#setBusy(false);
  }

  #addQuestion(message) {
    this.#asked = { message, element: this.element.appendChild(question(message)) };
    this.firstQuestion ??= message.content;
  }

  #addAnswer(answer) {
    this.element.append(answer.element);
    this.lastAnswer = answer;
    return answer;
  }

  /** The chat API sends only text, so asking again would drop a question's attachments. */
  get #again() {
    return this.#asked && !this.#asked.message.attachments?.length && (() => this.#ask());
  }

  /** Ask the last question. If the server knows its id, the new answer replaces the old one. */
  #ask() {
    const { message, element } = this.#asked;
    while (element.nextSibling) element.nextSibling.remove();
    this.#follow(newId(), {
      path: "api/v1/chat",
      streamPath: "api/v1/chat/stream",
      body: {
        sessionId: this.id,
        agentId: this.agentId,
        messageId: message.id,
        message: message.content,
      },
    });
  }

  #offer(approvals = []) {
    if (!approvals.length) return;
    const path = chatPath(this.id, "approvals");
    this.#approvals = approvalCards(approvals, (decisions) =>
      this.#follow(newId(), { path, streamPath: path, body: { decisions } }),
    );
    this.element.append(this.#approvals);
  }

  async #follow(runId, request) {
    const { signal } = this.#closed;
    this.#approvals?.remove();
    const answer = this.#addAnswer(new Answer());
    let wasUp = true;
    this.#run = new Run(this.id, runId, signal, {
      event: (name, data) =>
        name === "connected" ? this.#listener.stored() : answer.add(name, data),
      connection(isUp) {
        if (isUp !== wasUp) notify(isUp ? "" : "Connection lost. Reconnecting…");
        wasUp = isUp;
      },
    });
    notify();
    announce("Answering.");
    this.#setBusy(true);
    if (request) this.#listener.acted();
    const outcome = await this.#run.follow(request, wantsStreaming()).catch((error) => ({ error }));
    if (signal.aborted) return;
    this.#run = null;
    if (outcome.error) this.#fail(answer, outcome.error, runId, request);
    else this.#end(answer, outcome);
  }

  #end(answer, { ending, history }) {
    if (history) {
      this.#show(history);
    } else {
      answer.finish(ending, this.#again);
      this.#offer(ending.approvals);
      this.#setBusy(false);
    }
    const waiting = (ending ?? history).approvals?.length ? " A tool is waiting for approval." : "";
    announce(this.lastAnswer.spoken + waiting);
    this.#listener.stored();
  }

  async #fail(answer, error, runId, request) {
    const text = request?.body.message;
    // Another tab got there first: it is answering, or it has settled the approvals.
    if (error.code === "THREAD_RUNNING" || (!text && error.code === "INVALID_REQUEST")) {
      if (text) this.#listener.unsent(text);
      await this.load();
      return text && notify("Your message was not sent: this chat was already answering.");
    }
    // The same run id: if the request did arrive after all, this joins its run.
    answer.finish({ error }, () => {
      answer.element.remove();
      this.#follow(runId, request);
    });
    announce(error.message);
    this.#setBusy(false);
  }

  #setBusy(busy) {
    this.busy = busy;
    this.#listener.changed();
  }
}
