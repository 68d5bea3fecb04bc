"""Starts the MCP server of `mcp_server.py`, and reads what it noted."""

import sys

import psutil

from runcast.plugins import MCPServer
from tests.support.servers import ROOT, free_port, process

SCRIPT = ROOT / "tests" / "support" / "mcp_server.py"


class Peer:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.entry = {"command": sys.executable, "args": [str(SCRIPT), str(folder)]}

    def over_stdio(self, name="test", **options):
        return MCPServer(name, **{**self.entry, "connect_timeout": 100, **options})

    def over_http(self, name="test", **options):
        return MCPServer(name, url=f"http://127.0.0.1:{self.port}/mcp", **options)

    def listening(self, *words):
        return process(sys.executable, *self.entry["args"], self.port, *words, port=self.port)

    def _lines(self, name):
        file = self.folder / name
        return file.read_text().split() if file.exists() else []

    @property
    def calls(self):
        return self._lines("calls")

    @property
    def pids(self):
        return [int(pid) for pid in self._lines("pids")]

    @property
    def alive(self):
        return [pid for pid in self.pids if psutil.pid_exists(pid)]
