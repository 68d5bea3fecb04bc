"""`runcast chat`."""

import asyncio
import contextlib
import re
from typing import Any

import click

from runcast import events as ev
from runcast.agent.result import Result
from runcast.agent.stream import Stream
from runcast.agent.threads import background_loop
from runcast.cli.agents import agent_flags, flag, load, start_models
from runcast.errors import RuncastError
from runcast.host.host import Host
from runcast.messages import new_id

# A model's text must not drive the terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@click.command()
@agent_flags
@flag("--store", metavar="PATH|URL", default=":memory:", help="Where to keep the conversation.")
@flag("--thread", metavar="ID", help="Carry on this thread of the store.")
def chat(**flags: Any) -> None:
    """Talk to an agent in the terminal. Ctrl-C stops an answer; Ctrl-D leaves."""
    target = load(flags)
    target = getattr(target, "host", target)
    host = target if isinstance(target, Host) else Host(target, store=flags["store"])
    _wait(start_models(host.agents))
    _wait(host.open())
    thread_id = flags["thread"] or new_id()
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  Gives `input` line editing.
    _note("Ctrl-C stops an answer. Ctrl-D leaves.\n")
    try:
        with contextlib.suppress(EOFError, KeyboardInterrupt, click.Abort):
            while True:
                if prompt := input("> ").strip():
                    _converse(host, thread_id, prompt)
    finally:
        click.echo()
        _wait(host.close())


def _wait(work: Any) -> None:
    asyncio.run_coroutine_threadsafe(work, background_loop()).result()


def _converse(host: Host, thread_id: str, prompt: str) -> None:
    result = _show(host.stream(prompt, thread_id=thread_id))
    while result is not None and result.approvals:
        decisions = {
            call.id: click.confirm(_plain(f"Allow {call.name}({call.arguments})?"))
            for call in result.approvals
        }
        result = _show(host.stream(thread_id=thread_id, decisions=decisions))


def _show(stream: Stream) -> Result | None:
    try:
        with stream:
            for event in stream:
                _print(event)
    except KeyboardInterrupt:
        _note("\n[stopped]\n")
    except RuncastError as error:
        click.secho(_plain(f"\n[{error}]"), fg="red", err=True)
    else:
        if stream.result.finish_reason in ("length", "content_filter"):
            _note(f"\n[cut off: {stream.result.finish_reason}]")
        click.echo()
        return stream.result
    return None


def _print(event: ev.Event) -> None:
    match event:
        case ev.TextDelta(_, text):
            click.echo(_plain(text), nl=False)
        case ev.ReasoningDelta(_, text):
            _note(text)
        case ev.ReasoningEnded() | ev.TextEnded():
            click.echo()
        case ev.Activity(_, "plan", plan):
            _note(f"[plan: {plan['summary']}]\n")
        case ev.ToolFinished(step):
            _note(f"[{step.name}({step.input}) = {step.output[:200]}]\n")


def _note(text: str) -> None:
    click.secho(_plain(text), dim=True, nl=False)


def _plain(text: str) -> str:
    return _CONTROL.sub("", text)
