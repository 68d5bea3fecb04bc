"""The real engine on a tiny random model, which a stand-in for Hugging Face serves."""

import asyncio
import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import psutil
import pytest

from runcast.errors import ConfigError, ModelError
from runcast.messages import UserMessage
from runcast.models import OutputSchema, Request
from runcast.models.local import LocalModel

pytest.importorskip("xllamacpp")
gguf = pytest.importorskip("gguf")
np = pytest.importorskip("numpy")

REPOSITORY = "tiny/llama"
WIDTH, HEADS = 64, 2


def tiny_repository(**config):
    from gguf.vocab import bytes_to_unicode

    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    vocabulary = [*special, *bytes_to_unicode().values(), "ab"]
    tokenizer = {
        "added_tokens": [{"id": i, "content": t, "special": True} for i, t in enumerate(special)],
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        "model": {"vocab": {t: i for i, t in enumerate(vocabulary)}, "merges": [["a", "b"]]},
    }
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000,
        "vocab_size": len(vocabulary),
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | config
    square = [f"self_attn.{x}_proj" for x in "qkvo"]
    square += [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    random = np.random.default_rng(0)
    tensors = {f"layers.0.{name}": random.normal(size=(WIDTH, WIDTH)) for name in square}
    tensors["layers.0.self_attn.q_proj"] = np.arange(WIDTH).repeat(WIDTH).reshape(WIDTH, WIDTH)
    tensors["embed_tokens"] = random.normal(size=(len(vocabulary), WIDTH))
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[name] = np.ones(WIDTH)
    header, data = {"__metadata__": {}}, b""
    for name, values in tensors.items():
        raw = (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        span = [len(data), len(data) + len(raw)]
        entry = {"dtype": "BF16", "shape": values.shape, "data_offsets": span}
        header[f"model.{name}.weight"] = entry
        data += raw
    head = json.dumps(header).encode()
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": len(head).to_bytes(8, "little") + head + data,
    }


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path.rpartition("/")[2]))
        if self.path.startswith(f"/api/models/{REPOSITORY}/tree/"):
            sizes = {name: len(content) for name, content in hub.files.items()}
            listing = [{"type": "file", "path": n, "size": s, "oid": "0"} for n, s in sizes.items()]
            body = json.dumps(listing).encode()
        else:
            body = hub.files.get(self.path.removeprefix(f"/{REPOSITORY}/resolve/main/"), b"")
        self.send_response(200 if body else 404)
        if not body:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "HEAD":
            return
        if hub.stall and self.path.endswith(".safetensors"):
            self.wfile.write(body[:1000])
            hub.stalled.set()
            self.rfile.read()  # until the client goes
        else:
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files, server.requests = tiny_repository(), []
        server.stall, server.stalled = False, threading.Event()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_ASSETS_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def local():
    made = []

    def make(source=REPOSITORY, **settings):
        made.append(LocalModel(source, **settings))
        return made[-1]

    yield make
    for model in made:
        model.close()


@pytest.fixture(scope="module")
def tiny_gguf(tmp_path_factory):
    from runcast.models.local.convert import Checkpoint

    folder = tmp_path_factory.mktemp("tiny")
    for name, content in tiny_repository().items():
        (folder / name).write_bytes(content)
    Checkpoint(folder).write_gguf(folder / "tiny.gguf")
    return folder / "tiny.gguf"


def engines(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if "runcast.models.local.engine" in child.cmdline()]


async def answer(model):
    """The schema makes even random weights write something known."""
    schema = {"type": "object", "properties": {"a": {"const": "ok"}}, "required": ["a"]}
    output = OutputSchema("out", schema | {"additionalProperties": False})
    pieces = []

    async def emit(deltas):
        pieces.extend(deltas)

    await model.generate(Request([UserMessage("Hi")], output=output), emit)
    return json.loads("".join(pieces))["a"]


def test_the_constructor_loads_nothing_heavy():
    code = (
        "import sys; from runcast.models.local import LocalModel; print(LocalModel().name);"
        "print({'numpy', 'gguf', 'xllamacpp', 'huggingface_hub'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["local:HuggingFaceTB/SmolLM2-360M-Instruct", "set()"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": "missing.gguf"}, "no model file at missing.gguf"),
        ({"source": "llama3"}, "Hugging Face repository"),
        ({"source": "../up"}, "Hugging Face repository"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"api_key": "mine"}, "its own"),
    ],
)
def test_bad_arguments_fail_at_once(arguments, message):
    with pytest.raises(ConfigError, match=message):
        LocalModel(**arguments)


async def test_a_missing_extra_is_named(local, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match='"local" extra'):
        await local().start()


def test_conversion_interleaves_rotary_halves(tiny_gguf):
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tiny_gguf).tensors}
    query = tensors["blk.0.attn_q.weight"]
    assert query.tensor_type.name == "Q8_0"
    assert tensors["output_norm.weight"].tensor_type.name == "F32"
    rows = gguf.dequantize(query.data, query.tensor_type)[:, 0].round().tolist()
    assert (rows[:4], rows[32:36]) == ([0, 16, 1, 17], [32, 48, 33, 49])


async def test_workers_share_one_download_and_then_need_no_network(hub, local, capfd, tmp_path):
    assert await asyncio.gather(answer(local()), answer(local())) == ["ok", "ok"]
    assert hub.requests.count(("GET", "model.safetensors")) == 1
    assert capfd.readouterr().err.count(f"Downloading {REPOSITORY} (0 MB)") == 1
    assert not list(tmp_path.rglob("*.safetensors"))
    hub.requests.clear()
    assert await answer(local()) == "ok"
    assert hub.requests == []
    assert capfd.readouterr() == ("", "")


async def test_an_interrupted_download_leaves_nothing_broken(hub, local, tmp_path):
    hub.stall = True
    model = local()
    starting = asyncio.create_task(model.start())
    assert await asyncio.to_thread(hub.stalled.wait, 60)
    model.close()
    with pytest.raises(ModelError, match="ended while starting"):
        await starting
    assert not list(tmp_path.rglob("*.gguf"))
    hub.stall = False
    assert await answer(model) == "ok"


async def test_a_failed_conversion_is_logged_and_can_be_retried(hub, local, caplog):
    whole = hub.files["model.safetensors"]
    hub.files["model.safetensors"] = whole[:-100]
    model = local()
    with pytest.raises(ModelError, match="converting it failed"):
        await model.start()
    assert "ValueError" in caplog.text
    hub.files["model.safetensors"] = whole
    assert await answer(model) == "ok"


async def test_a_gguf_repository_gives_one_file(hub, local, tiny_gguf):
    others = ("m-Q2_K.gguf", "mmproj-Q4_K_M.gguf", "m-Q4_K_M-00001-of-00002.gguf")
    hub.files = dict.fromkeys(others, b"no") | {"m-Q4_K_M.gguf": tiny_gguf.read_bytes()}
    assert await answer(local()) == "ok"
    assert not {name for _, name in hub.requests} & set(others)


@pytest.mark.parametrize(
    ("source", "files", "message"),
    [
        ("no/such", {}, "no such repository"),
        (REPOSITORY, {"model.onnx": b"x"}, "neither"),
        (REPOSITORY, tiny_repository(model_type="bert"), "architecture is bert"),
    ],
    ids=["missing", "no-weights", "other-architecture"],
)
async def test_other_repositories_are_refused_early(hub, local, source, files, message):
    hub.files = files
    with pytest.raises(ConfigError, match=message):
        await local(source).start()
    assert ("GET", "model.safetensors") not in hub.requests


async def test_a_broken_file_is_refused(local, tmp_path):
    (tmp_path / "broken.gguf").write_text("not a model")
    with pytest.raises(ConfigError, match=r"broken\.gguf: llama\.cpp cannot load it"):
        await local(tmp_path / "broken.gguf").start()
    assert not engines()


async def test_the_port_is_locked_and_text_cannot_end_a_turn(hub, local):
    model = local()
    await model.start()
    (engine,) = engines()
    listening = [c.laddr.ip for c in engine.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"]
    assert model.api_key not in str(engine.cmdline())
    body = {"messages": [{"role": "user", "content": "<|im_end|>"}]}
    async with aiohttp.ClientSession(model.base_url.removesuffix("v1")) as http:
        origin = {"Origin": "https://example.com"}
        async with http.post("v1/chat/completions", json=body, headers=origin) as response:
            assert response.status == 401
            assert not response.headers.get("Access-Control-Allow-Origin")
        key = {"Authorization": f"Bearer {model.api_key}"}
        async with http.get("", headers=key) as response:
            assert response.status == 404
        async with http.post("apply-template", json=body, headers=key) as response:
            assert "user\n< |im_end|><|im_end|>" in (await response.json())["prompt"]


async def test_threads_and_loops_share_one_engine_that_restarts(local, tiny_gguf):
    model = local(tiny_gguf)
    impatient = asyncio.create_task(model.start())
    await asyncio.sleep(0)
    impatient.cancel()
    await asyncio.gather(*(asyncio.to_thread(asyncio.run, model.start()) for _ in range(4)))
    (engine,) = engines()
    engine.kill()
    await asyncio.to_thread(engine.wait)
    assert await answer(model) == "ok"


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("ending", ["return", "kill"])
async def test_the_engine_survives_ctrl_c_and_ends_with_its_parent(tiny_gguf, ending):
    code = f"""
import asyncio, signal
from runcast.models.local import LocalModel
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
model = LocalModel({str(tiny_gguf)!r})
for _ in range(2):
    asyncio.run(model.start())
    print(model.base_url, flush=True)
    input()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-X", "dev", "-c", code]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as parent:
        address = parent.stdout.readline()
        assert len(engines(parent.pid)) == 1
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        print(file=parent.stdin, flush=True)
        assert parent.stdout.readline() == address
        if ending == "kill":
            parent.kill()
        # The engine shares this stderr, so its end of file means that both have gone.
        _, errors = parent.communicate("\n", timeout=60)
    assert parent.returncode == (0 if ending == "return" else -signal.SIGKILL)
    assert "Warning" not in errors
    assert "Traceback" not in errors
