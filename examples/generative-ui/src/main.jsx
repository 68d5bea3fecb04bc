import { CopilotChat, CopilotKitProvider } from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { createRoot } from "react-dom/client";

// The thread's id lives in the address, so that a reload brings the thread back.
const address = new URL(location);
if (!address.searchParams.has("thread")) {
  address.searchParams.set("thread", crypto.randomUUID());
  history.replaceState(null, "", address);
}

// Nothing here names a kind of generative UI: the server's /info turns each on.
createRoot(document.getElementById("root")).render(
  <CopilotKitProvider runtimeUrl="/agui" enableInspector={false}>
    <CopilotChat
      threadId={address.searchParams.get("thread")}
      labels={{ chatInputPlaceholder: "Ask for a booking, a chart or the counter" }}
    />
  </CopilotKitProvider>,
);
