"""The scripted provider of the benchmarks. `bench/upstream.py` lists the prompts that it obeys."""

import contextlib
import json
import sys
import urllib.request

from runcast import Model
from tests.support.servers import ROOT, free_port, process


def words(count):
    """The answer to `tokens COUNT every M`."""
    return "".join(f"w{index} " for index in range(count))


class Upstream:
    def __init__(self, url):
        self.url = url
        self.base_url = f"{url}/v1"
        self.flags = ("--model", "openai-compatible:mock", "--base-url", self.base_url)

    def model(self, **settings):
        return Model("openai-compatible:mock", base_url=self.base_url, **settings)

    def stats(self):
        """`requests`, `open`, `aborted` and `last_request`."""
        with urllib.request.urlopen(f"{self.url}/stats", timeout=10) as reply:
            return json.load(reply)


@contextlib.contextmanager
def scripted_upstream():
    port = free_port()
    with process(sys.executable, ROOT / "bench" / "upstream.py", port, port=port) as child:
        yield Upstream(child.url)
