#!/usr/bin/env node
// Tools, interrupts, state, suggestions, edits, threads and external agents, through the real clients.
// It needs the agents that test_agui_clients.py serves.
import { randomUUID } from "node:crypto";
import { HttpAgent as OldHttpAgent } from "ag-ui-client-0";
import {
  Tab, agentUrl, check, copilotTab, expect, expectSame, finish, plainTab, postStop, prompt,
  readerTab, turn, twoTurns, until, withThreadStore,
} from "./harness.mjs";

const REFUND = 'call refund {"order": 7}';
const lastText = (tab) => tab.chat.at(-1).content;
const answer = (tab, payload) =>
  tab.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload }));

/** A reload must show what was seen live, to the lenient client and to the verifying one. */
async function expectSameAfterReload(tab, transport = "rest") {
  const essence = ({ agent }) =>
    agent.messages.map((m) => [
      m.id, m.role, m.content || "", m.name, m.subagentRunId, m.encryptedValue,
      m.toolCalls?.map((call) => [call.id, call.function.name, call.function.arguments, call.encryptedValue]),
    ]);
  for (const reader of [await copilotTab(transport, tab.threadId), readerTab(tab.threadId)]) {
    await reader.connect();
    const [got, wanted] = [essence(reader), essence(tab)];
    expectSame(got.length, wanted.length, "number of messages");
    got.forEach((message, index) => expectSame(message, wanted[index], `message ${index}`));
    expectSame(reader.agent.state, tab.agent.state, "state");
  }
}

for (const transport of ["rest", "single"]) {
  const open = (threadId, id) => copilotTab(transport, threadId, id);
  const step = (name, body) => check(`${transport}: ${name}`, body);

  await step("a frontend tool runs once and its result reaches the model", async () => {
    const tab = await open();
    const calls = [];
    tab.core.addTool({ name: "paint", handler: async (args) => (calls.push(args), "painted") });
    await tab.say('call paint {"color": "red"}');
    expectSame([calls, lastText(tab)], [[{ color: "red" }], "result: painted"], "calls, answer");
    await expectSameAfterReload(tab, transport);
  });

  await step("a frontend result with no follow-up arrives with the next turn", async () => {
    const tab = await open();
    tab.core.addTool({ name: "paint", followUp: false, handler: async () => "painted" });
    await tab.say("call paint {}");
    await tab.say("next");
    expectSame(tab.agent.messages.map((m) => m.role).join(" "), "user assistant tool user assistant", "roles");
    await expectSameAfterReload(tab, transport);
  });

  await step("an approval is answered after a reload, and a stale tab cannot repeat it", async () => {
    const first = await open();
    await first.say(REFUND);
    const second = await open(first.threadId);
    await second.connect();
    expectSame(second.agent.pendingInterrupts, first.agent.pendingInterrupts, "interrupts");
    for (const tab of [second, first]) {
      await tab.core.runAgent({ agent: tab.agent, resume: answer(tab, { approved: true }) });
      tab.expectNoErrors();
      expectSame(tab.agent.pendingInterrupts, [], "interrupts after the answer");
    }
    expectSame(lastText(second), "result: refunded 7", "answer");
    expectSame(first.agent.messages.length, 2, "messages that the stale tab has");
    await expectSameAfterReload(second, transport);
  });

  await step("a cancelled approval is a denial", async () => {
    const tab = await open();
    await tab.say(REFUND);
    const resume = [{ interruptId: tab.agent.pendingInterrupts[0].id, status: "cancelled" }];
    await tab.core.runAgent({ agent: tab.agent, resume });
    expect(lastText(tab).includes("declined"), lastText(tab));
  });

  await step("state goes up, comes back as a patch and survives a reload", async () => {
    const tab = await open();
    tab.agent.setState({ count: 41, kept: null });
    await tab.say("call count {}");
    expectSame(tab.agent.state, { count: 42, kept: null }, "state");
    expect(tab.events.some((e) => e.type === "STATE_DELTA"), "no STATE_DELTA");
    await expectSameAfterReload(tab, transport);
  });

  await step("reasoning and activity survive a reload and a further turn", async () => {
    const tab = await open(undefined, "thinker");
    await tab.say("one");
    await tab.say("two");
    const exchange = "user reasoning assistant activity tool reasoning assistant";
    const sorted = (roles) => roles.toSorted().join(" ");
    expectSame(sorted(tab.agent.messages.map((m) => m.role)), sorted(`${exchange} ${exchange}`.split(" ")), "roles");
    await expectSameAfterReload(tab, transport);
  });

  await step("suggestions arrive and leave no thread", async () => {
    const tab = await open(undefined, "suggester");
    tab.core.addSuggestionsConfig({ instructions: "Suggest.", providerAgentId: "suggester", available: "always" });
    tab.core.reloadSuggestions("suggester");
    const state = () => tab.core.getSuggestions("suggester");
    await until(() => state().suggestions.length && !state().isLoading, "suggestions");
    expectSame(state().suggestions.map((s) => s.message), ["Tell me more"], "suggestions");
    expectSame(await withThreadStore(tab, { agentId: "suggester" }, (listed) => listed), [], "threads");
  });

  await step("regenerate and edit replace what followed", async () => {
    const tab = await twoTurns(await open());
    const [first, replaced] = [tab.agent.messages[0], tab.agent.messages[3]];
    tab.agent.setMessages(tab.agent.messages.slice(0, 3));
    await tab.core.runAgent({ agent: tab.agent });
    expect(tab.chat.length === 4 && tab.chat[3].id !== replaced.id, "no new answer");
    await expectSameAfterReload(tab, transport);
    tab.agent.setMessages([{ ...first, content: "edited" }]);
    await tab.core.runAgent({ agent: tab.agent });
    expectSame(tab.transcript, ["user: edited", "assistant: echo: edited"], "messages");
    await expectSameAfterReload(tab, transport);
  });

  await step("an image survives a reload, and sending it back is no edit", async () => {
    const tab = await open();
    const source = { type: "data", value: "aGk=", mimeType: "image/png" };
    await tab.say([{ type: "text", text: "look" }, { type: "image", source }]);
    await tab.connect();
    expectSame(tab.chat[0].content[1].source, source, "the image");
    await tab.say("next");
    await expectSameAfterReload(tab, transport);
  });

  await step("one tab changes threads", async () => {
    const [tab, other] = [await open(), await open()];
    tab.agent.setState({ count: 1 });
    await tab.say("mine");
    await other.say("theirs");
    const mine = tab.threadId;
    for (const [threadId, text, state] of [[other.threadId, "theirs", {}], [mine, "mine", { count: 1 }]]) {
      tab.agent.threadId = threadId;
      await tab.connect();
      expectSame([tab.chat.length, lastText(tab), tab.agent.state], [2, `echo: ${text}`, state], "thread");
    }
  });

  await step("threads are paged, renamed, archived and deleted", async () => {
    const agentId = `threads-${transport}`;
    const ids = ["a/b", "c d?", "é"].map((name) => `${name} ${transport}`);
    let tab;
    for (const id of ids) await (tab = await open(id, agentId)).say(id);
    const list = (context) =>
      withThreadStore(tab, { agentId, ...context }, (listed) => listed.map((t) => [t.name, t.archived]));
    await withThreadStore(tab, { agentId, limit: 2 }, async (firstPage, store, settled) => {
      expectSame(firstPage.map((t) => t.id), [ids[2], ids[1]], "the first page");
      store.fetchNextPage();
      await until(() => store.getState().threads.length === 3, "the second page");
      await settled();
      await store.renameThread(ids[0], "renamed");
      await store.archiveThread(ids[1]);
      await store.deleteThread(ids[2]);
      expectSame(await list(), [["renamed", false]], "threads");
      expectSame(await list({ includeArchived: true }), [[ids[1], true], ["renamed", false]], "all threads");
      await store.unarchiveThread(ids[1]);
      expectSame((await list()).length, 2, "threads after unarchiving");
    });
  });

  await step("a thread too large for one frame is restored whole, with its interrupt", async () => {
    const tab = await open();
    for (let index = 0; index < 24; index += 1) {
      const role = index % 2 ? "assistant" : "user";
      tab.agent.addMessage({ id: `m${index}`, role, content: `${index} `.padEnd(500_000, "x") });
    }
    tab.agent.setState({ count: 1 });
    await tab.say(REFUND);
    await expectSameAfterReload(tab, transport);
    await tab.connect();
    expect(tab.events.filter((e) => e.type === "RUN_STARTED").length > 1, "it came in one piece");
    expectSame([tab.chat.length, tab.agent.pendingInterrupts.length], [26, 1], "messages, interrupts");
  });
}

await check("external: every event type passes the verifier and survives a reload", async () => {
  const tab = plainTab("every-type");
  await tab.say("one");
  await tab.say("two");
  expectSame(tab.agent.state, { n: 2, gone: null }, "state");
  await expectSameAfterReload(tab);
});

await check("external: a stop closes steps and subagents as the verifier wants", async () => {
  const tab = plainTab("left-open");
  const done = tab.say("one");
  await Promise.race([done, until(() => tab.deltas.length, "text")]);
  await postStop("rest", tab.threadId);
  await done;
  expectSame(tab.events.at(-1).outcome, { type: "cancelled" }, "outcome");
  await expectSameAfterReload(tab);
});

class OldClient extends OldHttpAgent {
  connect(input) {
    return new OldHttpAgent({ url: `${agentUrl}/connect` }).run(input);
  }
}
const oldTab = (threadId = randomUUID()) => new Tab(new OldClient({ url: `${agentUrl}/run`, threadId }));

await check("before 1.0: a run, a tool, a stop and a reload", async () => {
  const tab = oldTab();
  await tab.say(prompt(3, 1));
  expectSame(tab.transcript, turn(3, 1), "messages");
  await tab.say("call count {}");
  expectSame(tab.agent.state, { count: 1 }, "state");
  const { done } = await tab.startSaying(prompt(200, 50));
  await postStop("rest", tab.threadId);
  await done;
  const reader = oldTab(tab.threadId);
  await reader.connect();
  expectSame(reader.transcript, tab.transcript, "history");
});

await check("before 1.0: a binary part and an approval", async () => {
  const tab = oldTab();
  await tab.say([{ type: "text", text: REFUND }, { type: "binary", mimeType: "image/png", data: "aGk=" }]);
  const reloaded = oldTab(tab.threadId);
  await reloaded.connect();
  expectSame(reloaded.chat[0].content[1].type, "binary", "the part's type");
  await reloaded.agent.runAgent({ resume: answer(reloaded, { approved: true }) });
  expectSame(lastText(reloaded), "result: refunded 7", "answer");
});

await finish();
