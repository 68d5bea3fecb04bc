"""Install the peers, once, into folders that git ignores."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from bench.processes import BENCH, NO_TELEMETRY, ROOT, note

PEERS = ROOT / ".venv-peers"
PYTHON = PEERS / "bin" / "python"
REQUIREMENTS = BENCH / "peers" / "requirements.txt"
COPILOTKIT = BENCH / "peers" / "copilotkit"
_CONDA = ROOT / ".venv-node"
_OLDEST_NODE = (22, 15)


def python_peers() -> None:
    stamp = PEERS / REQUIREMENTS.name
    if not _same(stamp, REQUIREMENTS):
        note(f"Installing the Python peers into {PEERS.name}")
        _run(sys.executable, "-m", "venv", PEERS)
        _run(PYTHON, "-m", "pip", "install", "--quiet", "--requirement", REQUIREMENTS)
        shutil.copy(REQUIREMENTS, stamp)


def copilotkit() -> bool:
    """False if there is no Node to run it, and no way to get one."""
    if node() is None and shutil.which("micromamba"):
        note(f"Installing Node 22 into {_CONDA.name}")
        channel = ("--override-channels", "--channel", "conda-forge")
        _run("micromamba", "create", "--yes", "--quiet", "--prefix", _CONDA, *channel, "nodejs=22")
    if (found := node()) is None:
        return False
    manifest, stamp = COPILOTKIT / "package.json", COPILOTKIT / "node_modules" / ".installed"
    if not _same(stamp, manifest):
        note("Installing the CopilotKit runtime")
        quiet = ("--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund")
        path = f"{found.parent}{os.pathsep}{os.environ['PATH']}"
        _run("npm", "install", "--prefix", COPILOTKIT, "--loglevel=error", *quiet, PATH=path)
        shutil.copy(manifest, stamp)
    return True


def node() -> Path | None:
    for found in filter(None, (shutil.which("node"), shutil.which(_CONDA / "bin" / "node"))):
        if tuple(map(int, node_version(found).split(".")[:2])) >= _OLDEST_NODE:
            return Path(found)
    return None


def node_version(node: str | Path) -> str:
    return subprocess.check_output([node, "--version"], text=True).strip().removeprefix("v")


def _same(stamp: Path, source: Path) -> bool:
    return stamp.exists() and stamp.read_bytes() == source.read_bytes()


def _run(*command: str | Path, **env: str) -> None:
    subprocess.run(command, env=os.environ | NO_TELEMETRY | env, stdout=sys.stderr, check=True)
