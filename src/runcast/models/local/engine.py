"""The engine's process: find the weights, serve them with llama.cpp, and end with the parent.

It reads the API key from its input, and answers with one line of JSON.
"""

import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

import xllamacpp

from runcast.errors import ConfigError
from runcast.models.local import weights

CONTEXT_TOKENS = 8192
PARALLEL_ANSWERS = 4
_TEMPLATE = Path(__file__).with_name("chatml_tools.jinja")
_ERRORS_ONLY = 1


def main(source: str) -> None:
    to_parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not pass for the answer
    api_key = sys.stdin.readline().strip()
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    try:
        server = _serve(source, api_key)
        report = {"address": server.listening_address}
    except ConfigError as error:
        report = {"refusal": str(error)}
    except Exception as error:
        failure = "downloading or converting it failed. The first use needs network and disk space"
        report = {"failure": failure, "detail": repr(error)}
    print(json.dumps(report), file=to_parent, flush=True)
    watcher.join()


def _exit_with_parent() -> None:
    """The system closes this pipe however the parent ends."""
    sys.stdin.read()
    os._exit(0)


def _serve(source: str, api_key: str) -> Any:
    params = xllamacpp.CommonParams()
    path = Path(source) if os.path.isabs(source) else weights.fetch(source)
    params.model.path = str(path)
    if path.name == weights.CONVERTED:
        params.chat_template = _TEMPLATE.read_text("utf-8")

    # By default the port has no key, and answers any web page.
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [api_key]
    params.cors_origins = "localhost"
    params.ui = False
    params.endpoint_slots = False
    params.offline = True
    params.verbosity = _ERRORS_ONLY

    params.n_ctx = CONTEXT_TOKENS
    params.n_parallel = PARALLEL_ANSWERS
    params.kv_unified = True  # one answer may use the whole context
    params.cache_ram_mib = 256
    try:
        return xllamacpp.Server(params)
    except RuntimeError:
        raise ConfigError("llama.cpp cannot load it as a GGUF model") from None


if __name__ == "__main__":
    main(sys.argv[1])
