// Connects the parts of the page.

import { addressOf, threadInAddress } from "./address.js";
import { newId, requestJson } from "./api.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { byId, h, notify } from "./dom.js";
import { excerpt } from "./format.js";
import { scrollToEnd, startScrolling } from "./scroll.js";
import { startSettings } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { browserStorage } from "./storage.js";
import { threadStore } from "./threads.js";

const picker = byId("agent");
const drafts = new Map();
let agents;
let sidebar;
let conversation;

const composer = new Composer({
  send(text) {
    history.replaceState(null, "", addressOf(conversation.id));
    conversation.send(text);
    listThread();
  },
  stop: () => conversation?.stop(),
});

async function start() {
  notify();
  let info;
  try {
    info = await requestJson("GET", "agui/info");
  } catch (error) {
    return notify(error.message, start);
  }
  agents = new Map(Object.entries(info.agents));
  picker.append(...Array.from(agents.keys(), (id) => h("option", { value: id }, id)));
  picker.hidden = agents.size < 2;
  picker.value = [browserStorage.get("agent"), "default", ...agents.keys()].find((id) =>
    agents.has(id),
  );
  picker.onchange = () => {
    browserStorage.set("agent", picker.value);
    newChat();
  };
  sidebar = new Sidebar(threadStore(info.threadEndpoints.list), {
    listed: showTitle,
    deleted: (id) => id === conversation.id && newChat(),
  });
  window.onhashchange = openThread;
  openThread();
}

function newChat() {
  if (threadInAddress()) history.pushState(null, "", "#");
  openThread();
}

function openThread() {
  const id = threadInAddress();
  if (conversation) {
    conversation.close();
    drafts.set(conversation.isEmpty ? null : conversation.id, composer.text);
    composer.text = drafts.get(id) ?? "";
    drafts.delete(id);
  }
  conversation = new Conversation(id ?? newId(), picker.value, {
    changed: showState,
    stored: listThread,
    acted() {
      scrollToEnd();
      composer.focus();
    },
    unsent(text) {
      composer.text ||= text;
    },
  });
  notify();
  byId("messages").replaceChildren(conversation.element);
  if (id) conversation.load();
  else showState();
  scrollToEnd();
  composer.focus();
}

function listThread() {
  sidebar.touch({ id: conversation.id, agentId: conversation.agentId, name: ownName() });
}

function showState() {
  const { id, agentId, busy, isEmpty } = conversation;
  if (agents.has(agentId)) picker.value = agentId;
  composer.show(conversation);
  byId("welcome").hidden = busy || !isEmpty;
  byId("description").textContent =
    agents.get(picker.value).description || "Answers keep going if you reload or leave.";
  sidebar.select(picker.value, id);
  showTitle();
}

function showTitle() {
  const name = sidebar.nameOf(conversation.id) || ownName();
  byId("title").textContent = name || "New chat";
  document.title = name ? `${name} · Runcast` : "Runcast";
}

const ownName = () => excerpt(conversation.firstQuestion ?? "", 60);

startSettings();
startScrolling();
start();
