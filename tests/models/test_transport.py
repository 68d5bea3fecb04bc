"""Sending, waiting, cancelling and retrying, over real sockets."""

import asyncio
import datetime
import ipaddress
import ssl
import sys

import pytest

from runcast.messages import Media, UserMessage
from runcast.models import Model, Request, Timeouts
from tests.models.support import (
    DONE,
    END,
    HELLO,
    STREAM_HEAD,
    TOOL_TURNS,
    Provider,
    Turn,
    chat,
    chunk,
    generate,
    response,
    sse,
)

PARTIAL = STREAM_HEAD + chunk(sse(chat("par")))
UNLIMITED = Timeouts(connect=None, silence=None, progress=None)


def model(provider, preset="openai", **settings):
    return Model(f"{preset}:m", base_url=provider.url, **settings)


def then_close(data):
    async def answer(writer):
        writer.write(data)
        writer.close()

    return answer


def then_forever(data, filler):
    async def answer(writer):
        writer.write(data)
        for _ in range(20_000):
            writer.write(chunk(filler))
            await writer.drain()
            await asyncio.sleep(0.005)

    return answer


@pytest.mark.parametrize(
    ("preset", "target", "header", "value"),
    [
        ("openai", "/chat/completions", "authorization", "Bearer k"),
        ("openai-responses", "/responses", "authorization", "Bearer k"),
        ("anthropic", "/v1/messages", "x-api-key", "k"),
        (
            "dashscope-native",
            "/services/aigc/text-generation/generation",
            "x-dashscope-sse",
            "enable",
        ),
    ],
)
async def test_each_dialect_over_http(provider, preset, target, header, value):
    provider.answers = [response(sse(*TOOL_TURNS[preset]))]
    url = f"{provider.url}?api-version=1"
    turn = await generate(Model(f"{preset}:m", base_url=url, api_key="k", headers={"X-A": "b"}))
    assert (turn.text, turn.ending) == ("Adding.", "tool_calls")
    [request] = provider.requests
    assert request.target == f"/v1{target}?api-version=1"
    assert (request.headers[header], request.headers["x-a"]) == (value, "b")


async def test_an_endpoint_that_cannot_stream(provider):
    provider.answers = [response({"choices": [{"message": {"content": "all at once"}}]})]
    assert (await generate(model(provider, stream=False))).deltas == ["all at once"]
    body = provider.requests[0].body
    assert body["stream"] is False and "stream_options" not in body


async def test_connections_are_reused_and_keep_no_cookies(provider):
    provider.answers = [response(set_cookie="a=b")]
    for _ in range(3):
        assert (await generate(model(provider))).text == "hello"
    assert provider.connections == 1
    assert "cookie" not in provider.requests[-1].headers


async def test_a_late_end_of_body_still_frees_the_connection(provider, monkeypatch):
    monkeypatch.setattr("runcast.models.pump.END_OF_BODY_WAIT", 60)
    seen = asyncio.Event()

    async def answer(writer):
        writer.write(STREAM_HEAD + chunk(HELLO))
        await seen.wait()
        writer.write(END)

    async def emit(deltas):
        seen.set()

    provider.answers = [answer]
    for _ in range(2):
        await generate(model(provider), emit=emit)
    assert provider.connections == 1


async def test_there_is_no_limit_on_connections(provider):
    everyone = asyncio.Barrier(120)

    async def answer(writer):
        await everyone.wait()
        writer.write(response())

    provider.answers = [answer]
    shared = model(provider)
    turns = await asyncio.gather(*(generate(shared) for _ in range(120)))
    assert {turn.text for turn in turns} == {"hello"}


async def test_a_stale_connection_is_not_an_error(provider):
    provider.answers = [response(), then_close(b""), response()]
    impatient = model(provider, retries=0)
    assert [(await generate(impatient)).text for _ in range(2)] == ["hello", "hello"]


@pytest.mark.parametrize("body", [HELLO, HELLO.replace(sse(DONE), b"")])
async def test_a_server_that_never_ends_a_whole_answer(provider, body, monkeypatch):
    monkeypatch.setattr("runcast.models.pump.TRAILER_WAIT", 0.05)
    provider.answers = [then_forever(STREAM_HEAD + chunk(body), b": ping\n\n")]
    turn = await generate(model(provider, timeouts=UNLIMITED))
    assert (turn.text, turn.ending) == ("hello", "stop")


@pytest.mark.parametrize("answer", [PARTIAL + END, then_close(PARTIAL)])
async def test_a_cut_answer_fails_and_is_not_retried(provider, answer):
    provider.answers = [answer]
    turn = await generate(model(provider))
    assert (turn.text, turn.ending, len(provider.requests)) == ("par", "truncated", 1)


@pytest.mark.parametrize(
    ("rest", "ending"),
    [(b"", "truncated"), (sse(DONE), "stop"), (sse({"error": {"code": 402}}), "quota")],
)
async def test_what_arrived_before_a_break_is_not_lost(provider, rest, ending):
    turn, busy = Turn(), asyncio.Event()

    async def answer(writer):
        writer.write(PARTIAL)
        await busy.wait()
        writer.write(chunk(sse(chat("tial")) + rest))
        writer.close()

    async def emit(deltas):
        turn.add(deltas)
        busy.set()
        await provider.hung_up.wait()
        await asyncio.sleep(0.02)

    provider.answers = [answer]
    assert (await generate(model(provider), emit=emit)).ending == ending
    assert turn.text == "partial"


@pytest.mark.parametrize(
    ("answer", "timeouts", "words"),
    [
        (b"", Timeouts(silence=0.1), "sent nothing"),
        (PARTIAL, Timeouts(silence=0.1), "sent nothing"),
        (then_forever(PARTIAL, b": wait\n\n"), Timeouts(progress=0.1), "no output"),
        (then_forever(PARTIAL, sse(chat("a"))), Timeouts(total=0.1), "more than"),
    ],
)
async def test_timeouts(provider, answer, timeouts, words):
    provider.answers = [answer]
    error = (await generate(model(provider, timeouts=timeouts, retries=0))).error
    assert error.kind == "timeout" and words in str(error)
    assert asyncio.current_task().cancelling() == 0


async def test_connecting_has_its_own_timeout(provider):
    never_greets = provider.url.replace("http:", "https:")
    timeouts = Timeouts(connect=0.1, silence=None, progress=None)
    turn = await generate(Model("openai:m", base_url=never_greets, timeouts=timeouts, retries=0))
    assert turn.ending == "timeout" and "connecting" in str(turn.error)


async def test_a_slow_consumer_is_not_the_providers_silence(provider):
    async def answer(writer):
        writer.write(PARTIAL)
        await caught_up.wait()
        writer.write(chunk(sse(DONE)) + END)

    async def emit(deltas):
        await asyncio.sleep(1.1)
        caught_up.set()

    caught_up = asyncio.Event()
    provider.answers = [answer]
    patient = model(provider, timeouts=Timeouts(silence=0.5, progress=0.5))
    assert (await generate(patient, emit=emit)).ending == "stop"


@pytest.mark.parametrize("answer", [b"", STREAM_HEAD, PARTIAL])
async def test_cancelling_closes_the_socket(provider, answer):
    provider.answers = [answer]
    task = asyncio.create_task(generate(model(provider)))
    await provider.asked.wait()
    await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await provider.hung_up.wait()


@pytest.mark.parametrize("kind", [TimeoutError, ConnectionResetError, KeyError])
async def test_the_consumers_exceptions_pass_through(provider, kind):
    async def emit(deltas):
        raise kind

    provider.answers = [PARTIAL]
    with pytest.raises(kind):
        await generate(model(provider), emit=emit)
    await provider.hung_up.wait()


@pytest.mark.parametrize(
    ("failure", "requests", "ending"),
    [
        (response(b"", 503), 3, "stop"),
        (response(b"", 429, retry_after_ms=1), 3, "stop"),
        (response(sse(chat(""), {"error": {"type": "overloaded_error"}})), 3, "stop"),
        (response(b"", 400, x_should_retry="true"), 3, "stop"),
        (response(b"", 500, x_should_retry="false"), 1, "transient"),
        (response(b"", 429, retry_after=3600), 1, "rate"),
        (response({"error": {"code": "insufficient_quota"}}, 429), 1, "quota"),
        (response(sse(chat("par"), {"error": {"type": "overloaded_error"}})), 1, "transient"),
        (response(b"", 307, location="/elsewhere"), 1, "invalid"),
        (b"SSH-2.0\r\n\r\n", 1, "protocol"),
    ],
)
async def test_retries(provider, failure, requests, ending):
    provider.answers = [failure, failure, response()]
    assert (await generate(model(provider))).ending == ending
    assert len(provider.requests) == requests


async def test_retries_back_off_obey_the_provider_and_end(provider, caplog, monkeypatch):
    monkeypatch.setattr("runcast.models.model.random.uniform", lambda low, high: high)
    provider.answers = [response(b"", 500)] * 2 + [response(b"", 429, retry_after=0.03)]
    assert (await generate(model(provider, retries=3))).error.status == 429
    waits = [record.args[-1] for record in caplog.records if record.name == "runcast.models"]
    assert waits == [0.001, 0.002, 0.03]


async def test_an_endless_error_body_is_cut(provider):
    provider.answers = [then_forever(STREAM_HEAD.replace(b"200", b"400"), b"x" * 20_000)]
    error = (await generate(model(provider, timeouts=UNLIMITED))).error
    assert error.status == 400 and len(str(error)) < 700


async def test_nobody_listening(provider):
    await provider.stop()
    error = (await generate(model(provider, retries=0))).error
    assert error.retryable and f"cannot connect to 127.0.0.1:{provider.port}" in str(error)


@pytest.mark.filterwarnings("error::ResourceWarning")
async def test_a_large_request_with_half_a_surrogate(provider):
    message = UserMessage(["a\ud83d", Media("image/png", "A" * 3_000_000)])
    assert (await generate(model(provider), Request([message]))).text == "hello"
    assert provider.requests[0].body["messages"][0]["content"][0]["text"] == "a\ufffd"


async def test_a_proxy_is_used_but_not_for_loopback(provider, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://me:hunter2@127.0.0.1:{provider.port}")
    provider.answers = [response(), response(b"", 407), response()]
    await generate(Model("openai:m", base_url="http://model.invalid/v1"))
    refused = await generate(Model("openai:m", base_url="https://model.invalid", api_key="secret"))
    await generate(model(provider))
    plain, tunnel, direct = provider.requests
    assert plain.target == "http://model.invalid/v1/chat/completions"
    assert tunnel.target == "model.invalid:443" and "secret" not in str(tunnel.headers)
    assert "proxy-authorization" in tunnel.headers
    assert refused.ending == "auth" and "hunter2" not in str(refused.error)
    assert direct.target == "/v1/chat/completions"


async def test_a_private_ca(tmp_path):
    x509 = pytest.importorskip("cryptography.x509")
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "ca.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    provider = await Provider().start(context)
    try:
        assert "ca_file" in str((await generate(model(provider))).error)
        assert (await generate(model(provider, ca_file=path))).text == "hello"
    finally:
        await provider.stop()


SCRIPT = """
import asyncio, sys
from runcast.messages import UserMessage
from runcast.models import Model, Request

model = Model("openai:m", base_url=sys.argv[1])
assert not {"aiohttp", "runcast.models.dialects.chat"} & set(sys.modules)

async def emit(deltas):
    print(*deltas)

async def main():
    asyncio.get_running_loop().slow_callback_duration = 60  # the machine may be busy
    await model.generate(Request([UserMessage("hi")]), emit)

asyncio.run(main())
asyncio.run(main())
"""


async def test_a_script_imports_little_and_ends_without_warnings(provider):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-X", "dev", "-c", SCRIPT, provider.url, stdout=pipe, stderr=pipe
    )
    out, err = await process.communicate()
    assert (out.split(), err) == ([b"hello", b"hello"], b"")
