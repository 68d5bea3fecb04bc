// The list of threads: the server's, or this browser's own where the server lists none.

import { requestJson } from "./api.js";
import { browserStorage } from "./storage.js";

const PAGE_SIZE = 50;

export function threadStore(serverLists) {
  return serverLists ? new ServerThreads() : new BrowserThreads();
}

class ServerThreads {
  /** Gives `{threads, nextCursor}`, the most recently run first. */
  page(agentId, cursor) {
    const query = new URLSearchParams({ agentId, limit: PAGE_SIZE, ...(cursor && { cursor }) });
    return requestJson("GET", `agui/threads?${query}`);
  }

  /** The thread has had a run, which the server knows. */
  touch() {}

  async rename(id, name) {
    await requestJson("PATCH", pathOf(id), { body: { name } });
  }

  async delete(id) {
    await requestJson("DELETE", pathOf(id)).catch((error) => {
      if (error.status !== 404) throw error;
    });
  }
}

class BrowserThreads extends ServerThreads {
  page(agentId) {
    return { threads: saved().filter((thread) => thread.agentId === agentId) };
  }

  touch(thread) {
    const known = saved().find(({ id }) => id === thread.id);
    save([known ?? thread, ...savedExcept(thread.id)]);
  }

  async rename(id, name) {
    await super.rename(id, name);
    save(saved().map((thread) => (thread.id === id ? { ...thread, name } : thread)));
  }

  async delete(id) {
    await super.delete(id);
    save(savedExcept(id));
  }
}

const pathOf = (id) => `agui/threads/${encodeURIComponent(id)}`;
const saved = () => browserStorage.get("threads") ?? [];
const savedExcept = (id) => saved().filter((thread) => thread.id !== id);
const save = (threads) => browserStorage.set("threads", threads);
