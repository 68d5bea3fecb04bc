"""The README's first screen, from a fresh clone, on the real local model."""

import json
import os
import re
import signal
import subprocess

from tests.support.servers import ROOT, free_port, process


def test_make_serve_and_the_curl_line_stream_an_answer_through_the_calculator(tmp_path):
    clone, port = tmp_path / "runcast", free_port()
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    [curl] = re.findall(r"^curl (?:.*\\\n)*.*", (clone / "README.md").read_text("utf-8"), re.M)
    options = {"cwd": clone, "seconds": 800, "start_new_session": True}
    with process("make", "serve", port=port, env={"RUNCAST_PORT": str(port)}, **options) as make:
        try:
            line = curl.replace(":8000", f":{port}")
            stream = subprocess.run(line, shell=True, check=True, capture_output=True, text=True)
        finally:
            os.killpg(make.pid, signal.SIGINT)
    frames = [json.loads(data) for data in re.findall(r"^data: (.*)", stream.stdout, re.M)]
    tokens = [frame["data"]["content"] for frame in frames if frame["event"] == "token"]
    done = frames[-1]["data"]
    assert [(s["toolName"], s["toolOutput"]) for s in done["steps"]] == [("calculator", "5461")]
    assert len(tokens) > 1
    assert "".join(tokens) == done["answer"]
    assert "5461" in done["answer"].replace(",", "")
    assert (clone / "runcast.db").exists()
