"""The real npm packages, for the end-to-end tests."""

import os
import subprocess

QUIET = {
    "COPILOTKIT_TELEMETRY_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "SCARF_ANALYTICS": "false",
}


def npm(folder, *arguments):
    subprocess.run(["npm", *arguments], cwd=folder, env={**os.environ, **QUIET}, check=True)


def npm_install(folder):
    """Install a folder's pinned packages, unless they are as new as its package.json."""
    stamp = folder / "node_modules" / ".installed"
    if not stamp.exists() or stamp.stat().st_mtime < (folder / "package.json").stat().st_mtime:
        npm(folder, "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund")
        stamp.touch()
