import json
import time
import traceback
from email.utils import formatdate

import pytest

from runcast.models import PRESETS, Model
from runcast.models.failures import from_response
from tests.models.support import generate, response, sse


def read(status, body=b"", preset="openai", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return from_response(status, headers, body, PRESETS[preset])


def error(message="why", **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (401, error(), "auth"),
        (401, error(code="1001"), "auth"),
        (
            400,
            {"code": "Client specified an invalid argument", "error": "Incorrect API key, why"},
            "auth",
        ),
        (402, error(), "quota"),
        (429, error(code="insufficient_quota"), "quota"),
        (429, error(code="project_spend_limit_exceeded"), "quota"),
        (429, error(code="1113"), "quota"),
        (400, error("why: your credit balance is too low"), "quota"),
        (400, {"code": "Arrearage", "message": "why"}, "quota"),
        (429, error(code=None), "rate"),
        (429, error("why not reduce the length"), "rate"),
        (429, [error("why: check your plan and billing", status="RESOURCE_EXHAUSTED")], "rate"),
        (400, b'id:1\nevent:error\ndata:{"code":"Throttling.RateQuota","message":"why"}', "rate"),
        (529, {"type": "error", **error(type="overloaded_error")}, "transient"),
        (408, b"why", "transient"),
        (502, b"<html><h1>why</h1></html>", "transient"),
        (400, error(code="context_length_exceeded"), "overflow"),
        (500, error(type="exceed_context_size_error"), "overflow"),
        (400, error("why: prompt is too long: 9 > 8"), "overflow"),
        (400, [error("why: the input token count (9) exceeds the maximum")], "overflow"),
        (400, error("Provider error", metadata={"raw": "why: maximum context length"}), "overflow"),
        (400, {"base_resp": {"status_code": 1026, "status_msg": "why"}}, "filtered"),
        (400, error(type="api_error"), "invalid"),
        (422, {"detail": [{"msg": "why"}]}, "invalid"),
        (422, {"object": "error", "message": {"detail": "why"}}, "invalid"),
    ],
)
def test_classification(status, body, kind):
    found = read(status, body)
    assert (found.kind, found.status) == (kind, status)
    assert "why" in str(found) and "<h1>" not in str(found)


def test_dashscope_calls_throttling_a_quota():
    assert read(429, error(code="insufficient_quota"), "dashscope").retryable


def test_how_long_to_wait():
    assert read(429, retry_after_ms="1500", retry_after="9").retry_after == 1.5
    assert read(429, error("Please retry in 30.6s"), retry_after="2.5").retry_after == 2.5
    assert read(429, error("Please retry in 30.6s")).retry_after == 30.6
    assert (
        3000
        < read(429, retry_after=formatdate(time.time() + 3600, usegmt=True)).retry_after
        <= 3600
    )
    assert {read(429, retry_after=v).retry_after for v in ("-1", "nan", "inf", "soon")} == {None}


KEY = "top-secret-key"


@pytest.mark.parametrize(
    "answer",
    [
        response(error(f"bad key {KEY}, token tok-12345678, or sk-abc***wxyz\nnext"), 500),
        response(error("x" * 585 + KEY), 500),
        response(sse(error(KEY))),
        response(f"<html>{KEY}</html>".encode()),
        f"{KEY}\r\n\r\n".encode(),
    ],
)
async def test_a_key_shows_nowhere(provider, answer, caplog):
    provider.answers = [answer]
    headers = {"X-Token": "Bearer tok-12345678"}
    model = Model("openai:m", base_url=provider.url, api_key=KEY, headers=headers)
    failure = (await generate(model)).error
    shown = "".join(traceback.format_exception(failure)) + caplog.text + repr(model)
    assert not any(secret in shown for secret in (KEY[:5], "tok-1", "wxyz"))
    assert failure.__context__ is None and "\n" not in str(failure)
