"""Whatever an external agent sends, clients get a valid run, and its log folds to its history."""

import asyncio
import json
import random

import msgspec

from runcast import RunInput
from runcast.agent.feed import DirectFeed
from runcast.agent.transcript import Transcript
from runcast.host.records import Entry, RunRef, ThreadInfo, ThreadKey, decode_events
from runcast.host.thread import Thread
from runcast.messages import UserMessage
from runcast.server.agui.encoder import encode, frame
from runcast.server.agui.snapshot import write_messages
from tests.support.agui import Grammar
from tests.support.external import EVERY_TYPE, LEFT_OPEN, Script, event

RUN = RunRef(1, "r", ThreadKey("", "t"), "default", None)
VALUES = [None, "", "m1", "c1", "r1", "plan", "sub", "reasoning:r1", "m1-reasoning", 1, [], {}]


def damaged(rng):
    events = [*EVERY_TYPE]
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(1, len(events))
        match rng.randrange(4):
            case 0:
                del events[place]
            case 1:
                events.insert(place, rng.choice([*EVERY_TYPE, *LEFT_OPEN]))
            case 2:
                events[place] = {**events[place], rng.choice([*events[place]]): rng.choice(VALUES)}
            case 3:
                old, new = rng.sample(["m1", "m2", "m4", "c1", "c2", "r1", "plan", "c1-result"], 2)
                events = json.loads(json.dumps(events).replace(f'"{old}"', f'"{new}"'))
    return events


async def played(events, history):
    feed = DirectFeed(Script(events).agent, RunInput(messages=history))
    await asyncio.wait([feed.run.task])
    return decode_events(msgspec.json.encode(await feed.read())), feed.run


async def test_damaged_runs():
    rng, statuses = random.Random(5), set()
    for _ in range(200):
        thread = Thread(ThreadInfo("t", "default", None, False, 0, 0))
        for _ in range(2):
            thread.add(Entry([UserMessage("hi")]))
            sent = damaged(rng)
            log, run = await played(sent, thread.messages)
            outcome = log[-1].outcome
            statuses.add(outcome.status)
            assert not outcome.error or outcome.error.code.startswith("agent_"), sent

            thread.add(Entry(log[-1].messages))
            snapshot = event("MESSAGES_SNAPSHOT", messages=[*write_messages(thread.messages)])
            ids = [message["id"] for message in snapshot["messages"]]
            assert len(ids) == len(set(ids)), sent
            grammar, frames = Grammar(), encode(RUN, 0, log).splitlines()[::2]
            for data in (frames[0], frame(snapshot), *frames[1:]):
                grammar.feed(json.loads(data[6:]))
            assert not grammar.running

            again = Transcript()
            again.add(log[:-1], 0)
            assert outcome.error or [*again.messages.values()] == log[-1].messages, sent
            assert again.state == run.transcript.state
    assert statuses == {"completed", "failed"}
