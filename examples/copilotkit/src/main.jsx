import { CopilotChat, CopilotKitProvider } from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { Threads } from "./Threads.jsx";
import { Todos } from "./Todos.jsx";
import "./style.css";

/** The thread's id lives in the address, so a reload or a second tab joins the same thread. */
function remember(threadId = crypto.randomUUID()) {
  history.replaceState(null, "", `?${new URLSearchParams({ thread: threadId })}`);
  return threadId;
}

function App() {
  const [threadId, setThreadId] = useState(() =>
    remember(new URLSearchParams(location.search).get("thread") || undefined),
  );
  return (
    <CopilotKitProvider runtimeUrl="/agui" enableInspector={false}>
      <Threads current={threadId} open={(id) => setThreadId(remember(id))} />
      <main>
        <CopilotChat threadId={threadId} />
      </main>
      <Todos />
    </CopilotKitProvider>
  );
}

createRoot(document.getElementById("root")).render(<App />);
