#!/usr/bin/env node
// Drives an AG-UI host through the real @ag-ui/client and @copilotkit/core.
//
//   npm install --ignore-scripts
//   node client_check.mjs RUNTIME_URL AGENT_ID
//
// RUNTIME_URL must serve both the REST routes and the single-route envelope,
// and let this caller list threads. The only thing assumed about the agent: the
// user message "tokens N every M" makes it stream "w0 ", "w1 ", ... (N deltas,
// one each M ms). Exit status: 0 all pass, 1 some fail, 2 bad usage.
import { randomUUID } from "node:crypto";
import {
  TWO_TURNS, agentId, check, copilotTab, expect, expectCancelled, expectSame, expectSameChat, finish,
  plainTab, postStop, prompt, readerTab, turn, twoTurns, until, withThreadStore,
} from "./harness.mjs";

// ------------------------------------------------------ plain AG-UI client

await check("ag-ui: a run passes the verifier and echoes the client's ids", async () => {
  const tab = plainTab();
  const runId = randomUUID();
  tab.agent.addMessage({ id: randomUUID(), role: "user", content: prompt(5, 1) });
  await tab.agent.runAgent({ runId });
  const head = (e) => [e?.type, e?.threadId, e?.runId];
  expectSame(head(tab.events[0]), ["RUN_STARTED", tab.threadId, runId], "first event");
  expectSame(head(tab.events.at(-1)), ["RUN_FINISHED", tab.threadId, runId], "last event");
  expectSame(tab.transcript, turn(5, 1), "messages");
});

await check("ag-ui: a second turn", async () => {
  expectSame((await twoTurns(plainTab())).transcript, TWO_TURNS, "messages");
});

await check("ag-ui: the connect replay passes the verifier", async () => {
  const writer = await twoTurns(plainTab());
  const reader = readerTab(writer.threadId);
  await reader.connect();
  expectSameChat(reader, writer);
});

await check("ag-ui: a run outlives the connection that started it", async () => {
  const writer = plainTab();
  const { done } = await writer.startSaying(prompt(40, 40));
  writer.agent.abortRun(); // on this client, only drops the connection
  await done.catch(() => {});
  const reader = readerTab(writer.threadId);
  await reader.connect();
  expectSame(reader.transcript, turn(40, 40), "history");
});

// ---------------------------------------------------------- CopilotKit core

await check("auto: the client negotiates a transport", async () => {
  const tab = await copilotTab("auto");
  await tab.say(prompt(2, 1));
  expectSame(tab.transcript, turn(2, 1), "messages");
  return tab.core.runtimeTransport;
});

for (const transport of ["rest", "single"]) {
  const open = (threadId) => copilotTab(transport, threadId);
  const step = (name, body) => check(`${transport}: ${name}`, body);

  await step("info", async () => {
    const { core } = await open();
    expectSame(core.runtimeMode, "sse", "mode");
    expectSame(typeof core.runtimeVersion, "string", "type of version");
  });

  await step("a run streams as it goes", async () => {
    const tab = await open();
    await tab.say(prompt(10, 80));
    expectSame(tab.transcript, turn(10, 80), "messages");
    const spread = tab.deltas.at(-1).seenAt - tab.deltas[0].seenAt;
    expect(spread >= 200, `720 ms of deltas arrived within ${spread} ms: buffered`);
  });

  await step("a second turn", async () => {
    expectSame((await twoTurns(await open())).transcript, TWO_TURNS, "messages");
  });

  await step("connecting to an unknown thread ends quietly", async () => {
    const tab = await open();
    await tab.connect();
    expectSame(tab.transcript, [], "history");
  });

  await step("a fresh client sees the whole history and can carry on", async () => {
    const writer = await twoTurns(await open());
    const reader = await open(writer.threadId);
    await reader.connect();
    expectSameChat(reader, writer);
    await reader.say(prompt(2, 1));
    await writer.connect();
    expectSame(writer.transcript, [...TWO_TURNS, ...turn(2, 1)], "history after a third turn");
  });

  await step("reconnecting neither loses nor doubles messages", async () => {
    const tab = await twoTurns(await open());
    await tab.connect();
    expectSame(tab.transcript, TWO_TURNS, "history");
  });

  await step("connect mid-run replays, then follows live", async () => {
    const writer = await open();
    const reader = await open(writer.threadId);
    await writer.say(prompt(3, 1));
    const { done } = await writer.startSaying(prompt(40, 50));
    await Promise.all([reader.connect(), done]);
    expectSame(writer.transcript, [...turn(3, 1), ...turn(40, 50)], "the starter's messages");
    expectSameChat(reader, writer);
    const live = reader.deltas.filter((e) => e.messageId === reader.chat.at(-1).id);
    expect(live.length > 1 && live.at(-1).seenAt - live[0].seenAt >= 200, "the reader got no live deltas");
  });

  await step("stop mid-run cancels cleanly and frees the thread", async () => {
    const tab = await open();
    const { done } = await tab.startSaying(prompt(200, 50));
    tab.core.stopAgent({ agent: tab.agent });
    await done;
    expectCancelled(tab, 200);
    await tab.say(prompt(2, 1));
    expectSame(tab.transcript.slice(2), turn(2, 1), "the turn after the stop");
    const reader = await open(tab.threadId);
    await reader.connect();
    expectSameChat(reader, tab);
  });

  await step("a reloaded client can stop the run it joined", async () => {
    const writer = await open();
    const reader = await open(writer.threadId);
    const { done } = await writer.startSaying(prompt(200, 50));
    const joined = reader.connect();
    await Promise.race([joined, until(() => reader.deltas.length > 0, "the replay")]);
    reader.core.stopAgent({ agent: reader.agent }); // sends no runId
    await Promise.all([joined, done]);
    expectCancelled(writer, 200);
    expectCancelled(reader, 200);
  });

  await step("a stale or idle stop changes nothing", async () => {
    const tab = await open();
    const { done } = await tab.startSaying(prompt(30, 40));
    const stale = await postStop(transport, tab.threadId, { runId: randomUUID() });
    expectSame(stale.stopped, false, "stopped, for another run's id");
    await done;
    expectSame(tab.transcript, turn(30, 40), "messages");
    expectSame((await postStop(transport, tab.threadId)).stopped, false, "stopped, when idle");
  });

  await step("a concurrent run is refused and the first is unharmed", async () => {
    const first = await open();
    const second = await open(first.threadId);
    const { done } = await first.startSaying(prompt(40, 40));
    await second.attempt(prompt(2, 1));
    await done;
    const locked = second.errors.some((e) => e.code === "agent_thread_locked");
    const conflict = second.errors.some((e) => e.error?.status === 409);
    expect(locked || conflict, `wanted THREAD_ALREADY_RUNNING or 409, got [${second.errors.map((e) => e.error?.message)}]`);
    expectSame(first.transcript, turn(40, 40), "the first run");
    const reader = await open(first.threadId);
    await reader.connect();
    expectSameChat(reader, first);
    return locked ? "THREAD_ALREADY_RUNNING" : "HTTP 409, which the client reports as a generic failure";
  });

  await step("the thread list has the new thread", async () => {
    const tab = await open();
    await tab.say(prompt(2, 1));
    expectSame(tab.core.threadEndpoints?.list, true, "threadEndpoints.list");
    const threads = await withThreadStore(tab, {}, (listed) => listed);
    const record = threads.find((t) => t.id === tab.threadId);
    expect(record, `not among the ${threads.length} listed`);
    expectSame([record.agentId, record.archived], [agentId, false], "agentId, archived");
    for (const key of ["createdAt", "updatedAt"]) {
      expect(typeof record[key] === "string" && Date.parse(record[key]), `${key} is not a date string`);
    }
  });
}

await finish();
