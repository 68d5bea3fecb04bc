// The `ai` package's chat, as `useChat` runs it, driven by one JSON command a line.
import { createInterface } from "node:readline";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as decided,
  lastAssistantMessageIsCompleteWithToolCalls as answered,
  validateUIMessages,
} from "ai";

class State {
  status = "ready";
  constructor(messages) {
    this.messages = messages;
  }
  pushMessage = (message) => void (this.messages = [...this.messages, this.snapshot(message)]);
  popMessage = () => void (this.messages = this.messages.slice(0, -1));
  replaceMessage = (index, message) => {
    this.messages = this.messages.with(index, this.snapshot(message));
  };
  snapshot = (value) => structuredClone(value);
}

class Tab extends AbstractChat {
  toolCalls = [];
  data = [];
  finishReasons = [];

  constructor({ api, id, messages = [], body, query = "", lastOnly }) {
    super({
      id,
      state: new State(messages),
      transport: new DefaultChatTransport({
        api,
        body,
        prepareReconnectToStreamRequest: query
          ? () => ({ api: `${api}/${encodeURIComponent(id)}/stream${query}` })
          : undefined,
        prepareSendMessagesRequest: lastOnly
          ? ({ id, messages, trigger }) => ({ body: { id, trigger, messages: messages.slice(-1) } })
          : undefined,
      }),
      sendAutomaticallyWhen: (chat) => decided(chat) || answered(chat),
      onToolCall: ({ toolCall }) => void this.toolCalls.push(toolCall.toolName),
      onData: (part) => void this.data.push(part),
      onFinish: ({ finishReason }) => void this.finishReasons.push(finishReason ?? null),
    });
  }
}

const tabs = [];

async function obey({ open, tab, method, argument, wait }) {
  if (open) {
    if (open.messages?.length) await validateUIMessages({ messages: open.messages });
    return tabs.push(new Tab(open)) - 1;
  }
  const chat = tabs[tab];
  const pending = method && chat[method](argument ?? undefined);
  if (wait) await pending;
  const { status, messages, toolCalls, data, finishReasons } = chat;
  return { status, error: chat.error?.message ?? null, messages, toolCalls, data, finishReasons };
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await obey(JSON.parse(line))));
}
process.exit();
