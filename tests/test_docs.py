"""The manual's Python blocks run, and its links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.name}-{number}": block
    for page in PAGES
    for number, block in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M), 1
    )
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_python_block_runs(name, tmp_path, upstream):
    (tmp_path / "main.py").write_text(BLOCKS[name], "utf-8")
    # With no keys, a block that names another vendor can reach nobody.
    env = {key: value for key, value in os.environ.items() if not key.endswith("_API_KEY")}
    env["OPENAI_BASE_URL"] = upstream.base_url
    done = subprocess.run(
        [sys.executable, "main.py"], cwd=tmp_path, env=env, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S | re.M)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
