"""`runcast chat`."""

import asyncio
import contextlib
import re
from collections.abc import Coroutine
from typing import Any

import click

from runcast import events as ev
from runcast.agent.result import Result
from runcast.agent.threads import background_loop
from runcast.cli.agents import (
    Flags,
    agent_flags,
    check_mcp_servers,
    flag,
    load,
    mcp_servers,
    refuse,
    start_models,
)
from runcast.errors import ConfigError, RuncastError
from runcast.host.host import Host
from runcast.messages import ToolCall, new_id

# A model's text must not drive the terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STEP_WIDTH = 100


@click.command()
@agent_flags
@flag("--agent", metavar="ID", help="Which of several agents to talk to.")
@flag("--store", metavar="PATH|URL", help="Where to keep the conversation.  [default: in memory]")
@flag("--thread", metavar="ID", help="Carry on this thread of the store.")
def chat(**flags: Any) -> None:
    """Talk to an agent in the terminal. Ctrl-C stops an answer; Ctrl-D leaves."""
    host = _host(flags)
    if flags["agent"] and flags["agent"] not in host.agents:
        raise ConfigError(f"Choose --agent from: {', '.join(host.agents)}.")
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  Gives `input` line editing.
    try:
        _wait(host.open())
        _wait(start_models(host.agents))
        _Conversation(host, flags["agent"], flags["thread"] or new_id()).hold()
    finally:
        _wait(host.close())


def _host(flags: Flags) -> Host:
    target = load(flags)
    if isinstance(host := getattr(target, "host", target), Host):
        refuse(flags, "store", "mcp")
        return host
    servers = mcp_servers(flags)
    _wait(check_mcp_servers(servers))
    return Host(target, store=flags["store"] or ":memory:", plugins=servers)


def _wait(work: Coroutine[Any, Any, Any]) -> None:
    asyncio.run_coroutine_threadsafe(work, background_loop()).result()


class _Conversation:
    def __init__(self, host: Host, agent_id: str | None, thread_id: str) -> None:
        self._host = host
        self._agent_id = agent_id
        self._thread_id = thread_id
        self._mid_line = False

    def hold(self) -> None:
        if str(self._host.store) != ":memory:":
            self._note(f"Stored in {self._host.store}. To come back: --thread {self._thread_id}")
        self._note("Ctrl-C stops an answer. Ctrl-D leaves.")
        with contextlib.suppress(EOFError):
            while True:
                try:
                    click.echo()
                    if prompt := input("> ").strip():
                        self._answer(prompt)
                except KeyboardInterrupt:
                    click.echo()
        click.echo()

    def _answer(self, prompt: str) -> None:
        try:
            result = self._show(prompt, {})
            while result.approvals:
                result = self._show(None, {call.id: _allows(call) for call in result.approvals})
        except KeyboardInterrupt:
            # The interrupt may have come before the stream was entered, and so not have left it.
            _wait(self._host.stop(self._thread_id))
            self._mid_line = True  # The terminal has echoed ^C.
            self._note("[stopped]")
        except EOFError:
            raise
        except Exception as error:
            told = error if isinstance(error, RuncastError) else "The run failed unexpectedly."
            self._note(f"[{told}]", fg="red", dim=False)

    def _show(self, prompt: str | None, decisions: dict[str, bool]) -> Result:
        with self._host.stream(
            prompt, agent=self._agent_id, thread_id=self._thread_id, decisions=decisions
        ) as stream:
            for event in stream:
                self._print(event)
        if stream.result.finish_reason in ("length", "content_filter"):
            self._note(f"[cut off: {stream.result.finish_reason}]")
        return stream.result

    def _print(self, event: ev.Event) -> None:
        match event:
            case ev.TextDelta(_, text):
                self._write(text)
            case ev.ReasoningDelta(_, text):
                self._write(text, dim=True)
            case ev.ReasoningEnded() | ev.TextEnded():
                self._end_line()
            case ev.Activity(_, "plan", {"summary": summary}):
                self._note(f"[plan: {_brief(str(summary))}]")
            case ev.ToolFinished(step):
                verdict = "=" if step.status == "ok" else f"{step.status}:"
                self._note(f"[{step.name}({_brief(step.input)}) {verdict} {_brief(step.output)}]")

    def _write(self, text: str, **style: Any) -> None:
        if text := _CONTROL.sub("", text):
            click.echo(click.style(text, **style) if style else text, nl=False)
            self._mid_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def _note(self, text: str, **style: Any) -> None:
        self._end_line()
        self._write(text, **{"dim": True, **style})
        self._end_line()


def _allows(call: ToolCall) -> bool:
    """The call is shown whole, with any character that could hide a part of it spelled out."""
    shown = (c if c.isprintable() else ascii(c)[1:-1] for c in f"{call.name}({call.arguments})")
    return input(f"Allow {''.join(shown)}? [y/N] ").strip().lower() in ("y", "yes")


def _brief(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _STEP_WIDTH else f"{line[: _STEP_WIDTH - 3]}..."
