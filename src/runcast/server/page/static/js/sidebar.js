// The thread list, and the drawer that holds it on a phone.

import { addressOf } from "./address.js";
import { ask } from "./dialog.js";
import { byId, h, iconButton, notify } from "./dom.js";

export class Sidebar {
  #store;
  #listener;
  #agentId;
  #openId;
  #threads = [];
  #cursor;
  #requests = 0;
  #drawn;

  /** `listener` has `listed()` and `deleted(id)`. */
  constructor(store, listener) {
    this.#store = store;
    this.#listener = listener;
    byId("more-threads").onclick = () => this.#fetch(this.#cursor);
    byId("menu").onclick = () => setDrawer(true);
    byId("scrim").onclick = () => setDrawer(false);
    byId("sidebar").onclick = ({ target }) => void (target.closest("a") && setDrawer(false));
    byId("sidebar").onkeydown = ({ key }) => void (key === "Escape" && setDrawer(false));
  }

  nameOf(threadId) {
    return this.#threads.find(({ id }) => id === threadId)?.name;
  }

  select(agentId, threadId) {
    this.#openId = threadId;
    if (agentId !== this.#agentId) {
      this.#agentId = agentId;
      this.#threads = [];
      this.#fetch();
    }
    this.#draw();
  }

  touch(thread) {
    this.#store.touch(thread);
    this.#fetch();
  }

  async #fetch(cursor) {
    const request = ++this.#requests;
    try {
      const { threads, nextCursor } = await this.#store.page(this.#agentId, cursor);
      if (request !== this.#requests) return;
      this.#threads = cursor ? [...this.#threads, ...threads] : threads;
      this.#cursor = nextCursor;
      this.#show();
    } catch (error) {
      if (!this.#threads.length) notify(`The chats were not listed. ${error.message}`);
    }
  }

  #show() {
    this.#draw();
    this.#listener.listed();
  }

  #draw() {
    byId("more-threads").hidden = !this.#cursor;
    // Rebuilding an unchanged list would take the keyboard's focus from it.
    const drawn = JSON.stringify([this.#openId, this.#threads.map(({ id, name }) => [id, name])]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    byId("threads").replaceChildren(...this.#threads.map((thread) => this.#row(thread)));
  }

  #row({ id, name }) {
    const label = name || "Untitled chat";
    const ariaCurrent = id === this.#openId ? "page" : null;
    const report = (error) => notify(error.message);
    return h(
      "li",
      {},
      h("a", { href: addressOf(id), title: label, dir: "auto", ariaCurrent }, label),
      iconButton("rename", `Rename ${label}`, () => this.#rename(id, label).catch(report)),
      iconButton("delete", `Delete ${label}`, () => this.#delete(id, label).catch(report)),
    );
  }

  async #rename(id, value) {
    const field = { label: "Name", input: { value, maxLength: 200 } };
    const name = await ask({ title: "Rename chat", field, action: "Rename" });
    if (!name) return;
    await this.#store.rename(id, name);
    this.#threads = this.#threads.map((thread) =>
      thread.id === id ? { ...thread, name } : thread,
    );
    this.#show();
    byId("threads").children[this.#threads.findIndex((t) => t.id === id)]?.firstChild.focus();
  }

  async #delete(id, label) {
    const text = `“${label}” and all its messages will be erased.`;
    if ((await ask({ title: "Delete chat?", text, action: "Delete", tone: "danger" })) === null)
      return;
    await this.#store.delete(id);
    this.#requests++; // A listing that is on its way may still have the thread.
    this.#threads = this.#threads.filter((thread) => thread.id !== id);
    this.#show();
    byId("new-chat").focus();
    this.#listener.deleted(id);
  }
}

function setDrawer(open) {
  if (document.body.classList.contains("drawer") === open) return;
  document.body.classList.toggle("drawer", open);
  document.querySelector("main").inert = open;
  byId("menu").ariaExpanded = String(open);
  byId(open ? "new-chat" : "menu").focus();
}
