import subprocess
import sys

import pytest

from tests.support.servers import ROOT


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_short_campaign_finds_no_breach(store):
    command = [sys.executable, "-m", "bench.faults", "--short", "--stores", store]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "no breach" in done.stdout
