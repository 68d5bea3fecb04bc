import { useAgent, useThreads } from "@copilotkit/react-core/v2";
import { useEffect } from "react";

export function Threads({ current, open }) {
  const { agent } = useAgent();
  const list = useThreads({ agentId: "default" });
  const { refetchThreads } = list;

  // Nothing pushes changes to the list, so it is read again whenever a run starts.
  useEffect(
    () => agent.subscribe({ onRunStartedEvent: () => void refetchThreads() }).unsubscribe,
    [agent, refetchThreads],
  );

  async function rename(thread) {
    const name = prompt("Name", thread.name ?? "");
    if (name) await list.renameThread(thread.id, name);
  }

  async function remove(thread) {
    await list.deleteThread(thread.id);
    if (thread.id === current) open();
  }

  return (
    <nav aria-label="Threads">
      <button onClick={() => open()}>New thread</button>
      <ul>
        {list.threads.map((thread) => (
          <li key={thread.id} aria-current={thread.id === current}>
            <button className="name" onClick={() => open(thread.id)}>
              {thread.name ?? "Untitled"}
            </button>
            <button onClick={() => rename(thread)}>Rename</button>
            <button onClick={() => remove(thread)}>Delete</button>
          </li>
        ))}
      </ul>
      {list.hasMoreThreads && <button onClick={list.fetchMoreThreads}>More</button>}
    </nav>
  );
}
