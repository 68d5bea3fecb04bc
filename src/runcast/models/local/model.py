"""The local model as the agent sees it: an OpenAI-compatible server in a child process.

In a process of its own, the engine cannot take our signals, hold the GIL or crash the server.
"""

import asyncio
import json
import logging
import os
import re
import secrets
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runcast.errors import ConfigError, ModelError, missing_extra
from runcast.models.base import Emit, Reply, Request
from runcast.models.model import Model

logger = logging.getLogger("runcast.models")

DEFAULT_SOURCE = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Left free, a small model rambles, and repeats its calls without end.
DEFAULT_SETTINGS = {"temperature": 0.2, "max_tokens": 1024}
_ONE_CALL = {"parallel_tool_calls": False}


class LocalModel:
    """A GGUF file or a Hugging Face repository, on llama.cpp. Settings are those of `Model`."""

    def __init__(self, source: str | os.PathLike[str] | None = None, **model_settings: Any) -> None:
        source = os.fspath(source or DEFAULT_SOURCE)
        self.name = f"local:{source}"
        self.api_key = secrets.token_urlsafe(32)
        self._source = _checked_source(source)
        if model_settings.keys() & {"base_url", "api_key"}:
            raise ConfigError("The local model chooses its own base_url and api_key")
        self._settings: dict[str, Any] = DEFAULT_SETTINGS | model_settings
        self._model_at("http://127.0.0.1")  # bad settings fail now, not after a download
        self._settings["extra_body"] = _ONE_CALL | dict(self._settings.get("extra_body") or {})
        self._lock = threading.Lock()
        self._engine: _Engine | None = None
        self._model: Model | None = None

    def __repr__(self) -> str:
        return f"LocalModel({self._source!r})"

    @property
    def base_url(self) -> str:
        if self._model is None:
            raise ConfigError("The local model has no address yet: await its start() first")
        return self._model.base_url

    async def start(self) -> None:
        """Download, convert and load, as needed. Cancelling only stops the waiting."""
        await self._running_model()

    async def generate(self, request: Request, emit: Emit) -> Reply:
        model = await self._running_model()
        return await model.generate(request, emit)

    def close(self) -> None:
        """End the engine now, not at exit. The next use starts it again."""
        with self._lock:
            if self._engine:
                self._engine.stop()
            self._engine = self._model = None

    async def _running_model(self) -> Model:
        with self._lock:
            if self._engine is None or self._engine.ended:
                self._engine = _Engine(self._source, self.api_key)
            engine = self._engine
        base_url = await asyncio.wrap_future(engine.address) + "/v1"
        model = self._model
        if model is None or model.base_url != base_url:
            model = self._model = self._model_at(base_url)
        return model

    def _model_at(self, base_url: str) -> Model:
        model = Model(
            "openai-compatible:local", base_url=base_url, api_key=self.api_key, **self._settings
        )
        model.name = self.name  # for its error messages
        return model


def _checked_source(source: str) -> str:
    if source.lower().endswith(".gguf"):
        path = Path(source).expanduser().resolve()
        if not path.is_file():
            raise ConfigError(f"There is no model file at {source}")
        return str(path)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source, re.ASCII):
        raise ConfigError(
            "A local model is a path that ends in .gguf, or a Hugging Face repository "
            f"such as {DEFAULT_SOURCE}; got {source!r}"
        )
    return source


class _Engine:
    """One child process. It belongs to no event loop, and ends when this object goes."""

    def __init__(self, source: str, api_key: str) -> None:
        if not all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub"))):
            raise missing_extra("local", "The local model")
        self.address: Future[str] = Future()
        self.address.set_running_or_notify_cancel()  # now no waiter can cancel it for the others
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "runcast.models.local.engine", source],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=_engine_environment(),
            # Ctrl-C in the terminal is for the parent alone.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.stop = weakref.finalize(self, _end, self._process)
        threading.Thread(
            target=self._await_report, args=(source, api_key), name="runcast-local", daemon=True
        ).start()

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def _await_report(self, source: str, api_key: str) -> None:
        process = self._process
        assert process.stdin and process.stdout
        report = {"failure": "its engine ended while starting"}
        with process.stdout, suppress(OSError, ValueError):
            process.stdin.write(f"{api_key}\n".encode())  # arguments are visible to other users
            report = json.loads(process.stdout.readline())
        if "address" in report:
            self.address.set_result(report["address"])
            return
        self.stop()
        if "detail" in report:
            logger.error("The local model %s: %s", source, report["detail"])
        kind = ConfigError if "refusal" in report else ModelError
        cause = report.get("refusal") or report["failure"]
        self.address.set_exception(kind(f"Cannot start the local model {source}: {cause}"))


def _engine_environment() -> dict[str, str]:
    return {
        # OpenMP threads spin far longer by default, and then one busy core stalls them all.
        "GOMP_SPINCOUNT": "300",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    if process.stdin:
        process.stdin.close()
