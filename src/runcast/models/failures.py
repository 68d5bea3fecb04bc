"""Every vendor's way of failing, read into one `ModelError`."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from runcast.errors import ModelError, ModelErrorKind
from runcast.models.presets import Preset
from runcast.models.sse import EventSplitter
from runcast.models.text import mend

MAX_ERROR_BYTES = 64 << 10
MAX_MESSAGE_LENGTH = 600

# Four-digit codes are MiniMax's and Zhipu's; their ranges do not overlap here.
_CODES: dict[ModelErrorKind, str] = {
    "auth": "1004|2049|authentication_error|permission_error|invalid_?api_?key|unauthenticated"
    "|permission_denied|accessdenied.*",
    "quota": "1113|1304|1308|1309|1310|1008|2056|insufficient_quota|credit_balance_exhausted"
    "|.*_spend_limit_exceeded|billing_error|exceeded_current_quota_error|arrearage",
    "rate": "1302|1303|1305|1002|rate_limit_error|rate_limit_exceeded|throttling.*"
    "|resource_exhausted",
    "overflow": "1261|context_length_exceeded|exceed_context_size_error",
    "filtered": "1301|1026|1027|data_?inspection_?failed|content_filter|content_policy_violation",
    "transient": "1000|1001|1024|1033|overloaded_error|api_error|server_error|internalerror.*",
}
_WORDING: dict[ModelErrorKind, str] = {
    "overflow": "prompt (is )?too long|maximum (context|prompt) length|exceeds the context window"
    "|input token count.{0,40}exceeds|reduce the length|context window exceeds limit"
    "|exceeded model token limit|range of input length|exceeds the available context size",
    "quota": "credit balance is too low",
    "auth": "(incorrect|invalid|valid) api.key|api key not valid",
}


def is_error(body: Any) -> bool:
    """Whether JSON that came with HTTP 200 reports a failure."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return False
    return bool(
        body.get("error")
        or "error" in (body.get("type"), body.get("object"))
        or _object(body.get("base_resp")).get("status_code")
        or (body.get("code") and (body.get("message") or body.get("msg")))
        or body.get("detail")
    )


def from_bytes(body: bytes, preset: Preset, status: int | None = None) -> ModelError:
    """Read an error body: JSON, JSON in SSE framing, HTML, plain text or nothing."""
    splitter = EventSplitter()
    events = splitter.feed(body[:MAX_ERROR_BYTES] + b"\n\n")
    data = splitter.error or (events[0] if events else body[:MAX_ERROR_BYTES])
    text = data.decode(errors="replace")
    try:
        return from_json(json.loads(text), preset, status)
    except (ValueError, RecursionError):
        return from_json(re.sub(r"<[^<>]*>", " ", text), preset, status)


def from_json(body: Any, preset: Preset, status: int | None = None) -> ModelError:
    message, codes = _read(body[0] if isinstance(body, list) and body else body)
    message = message[:MAX_ERROR_BYTES]
    # In a stream, a three-digit code stands for the status that it is too late to send.
    implied = status or next((int(c) for c in codes if re.fullmatch("[45][0-9][0-9]", c)), None)
    kind = _classify(message, codes, implied)
    if kind == "quota" and preset.throttles_as_quota and "insufficient_quota" in codes:
        kind = "rate"
    hint = re.search(r"(?:retry|try again) in ([0-9]{1,6}(?:\.[0-9]+)?) ?(ms|s)", message, re.I)
    wait = float(hint[1]) / (1000 if hint[2] == "ms" else 1) if hint else None
    message = message.strip() or ", ".join(codes) or "no reason given"
    return ModelError(
        f"HTTP {status}: {message}" if status else message, kind, status=status, retry_after=wait
    )


def from_response(
    status: int, headers: Mapping[str, str], body: bytes, preset: Preset
) -> ModelError:
    if 300 <= status < 400:
        advice = "redirects are not followed; set base_url to the final address"
        return ModelError(f"HTTP {status}: {advice}", "invalid", status=status)
    error = from_bytes(body, preset, status)
    if (wait := _retry_after(headers)) is not None:
        error.retry_after = wait
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        error.retryable = verdict == "true"
    return error


def publishable(error: ModelError, model: str, secrets: Iterable[str]) -> ModelError:
    """A copy that is one short line, names the model and holds no secret."""
    text = str(error)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # A placeholder key such as "x" must not blank out the letter everywhere.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "[redacted]", text)
    text = re.sub(r"\bsk-[\w*.-]{6,}", "[redacted]", text)  # quoted in part
    text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", mend(text)).strip()
    if len(text) > MAX_MESSAGE_LENGTH:
        text = text[:MAX_MESSAGE_LENGTH] + "…"
    copy = ModelError(
        f"{model}: {text}", error.kind, status=error.status, retry_after=error.retry_after
    )
    copy.retryable = error.retryable
    return copy


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _read(body: Any) -> tuple[str, list[str]]:
    """The message, and the vendor's codes from the most specific to the least."""
    if not isinstance(body, dict):
        return _as_text(body), []
    error, base = _object(body.get("error")) or body, _object(body.get("base_resp"))
    fields = (error.get(name) for name in ("message", "msg", "error", "detail"))
    message = _as_text(next(filter(None, fields), base.get("status_msg")))
    if cause := _object(error.get("metadata")).get("raw"):
        message += f": {_as_text(cause)}"
    codes = [base.get("status_code")]
    codes += (error.get(name) for name in ("code", "type", "status", "status_code"))
    return message, [str(c)[:100].lower() for c in codes if c and isinstance(c, str | int)]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value) if value else ""


def _classify(message: str, codes: list[str], status: int | None) -> ModelErrorKind:
    for code in codes:
        for kind, pattern in _CODES.items():
            # Gateways label anything "api_error", and Zhipu's 1000 and 1001 come with a 401.
            if re.fullmatch(pattern, code) and not (kind == "transient" and status):
                return kind
    if status in (401, 403):
        return "auth"
    if status == 402:
        return "quota"
    if status == 429:
        return "rate"
    for kind, pattern in _WORDING.items():
        if re.search(pattern, message, re.I):
            return kind
    if status is None:
        return "invalid" if any("invalid" in code for code in codes) else "transient"
    return "transient" if status in (408, 409) or status >= 500 else "invalid"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
