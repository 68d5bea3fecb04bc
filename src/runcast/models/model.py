"""A provider's model: a preset, a dialect and the transport, with retries."""

import asyncio
import json
import logging
import os
import random
import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, get_args
from urllib.parse import urlsplit

import msgspec

from runcast.errors import ConfigError, ModelError
from runcast.models.base import Emit, LanguageModel, Reply, Request
from runcast.models.dialects import Dialect, load_dialect
from runcast.models.presets import PRESETS, Preset
from runcast.models.settings import Effort, Settings, Timeouts
from runcast.models.text import mend

if TYPE_CHECKING:
    from runcast.models.transport import Endpoint

logger = logging.getLogger("runcast.models")

FIRST_BACKOFF = 0.5
MAX_BACKOFF = 8.0
MAX_RETRY_AFTER = 60.0
"""A provider that asks for a longer wait fails the call at once: someone is watching."""

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")


class Model:
    """A model behind an HTTP API, named `"preset:name"`. Settings left as None are not sent."""

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        reasoning: bool | Effort | int | None = None,
        tool_choice: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = True,
        timeouts: Timeouts | None = None,
        retries: int = 2,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self.name = name
        preset_name, preset, model = _parse_name(name)
        self.base_url = _base_url(preset_name, preset, base_url)
        given = {
            "model": model,
            # A gateway's "vendor/model" names count as different vendors.
            "origin": f"{preset_name}:{model.rpartition('/')[0]}".rstrip(":"),
            "preset": preset,
            "base_url": self.base_url,
            "temperature": temperature,
            "max_tokens": max_tokens,
            "reasoning": False if reasoning == "none" else reasoning,
            "tool_choice": tool_choice,
            "extra_body": {} if extra_body is None else extra_body,
            "stream": stream,
            "retries": retries,
        }
        try:
            self._settings = msgspec.convert(given, Settings)
            msgspec.json.encode(self._settings.extra_body)
        except (msgspec.ValidationError, TypeError) as error:
            problem = str(error).replace("$.", "")
            if "`reasoning`" in problem:
                levels = ", ".join(get_args(Effort))
                problem = f"reasoning must be True, False, a number of tokens or one of {levels}"
            raise ConfigError(f"Bad setting for {name}: {problem}") from None
        if not isinstance(timeouts, Timeouts | None):
            raise ConfigError("timeouts must be a Timeouts, such as Timeouts(silence=60)")
        if ca_file is not None and not os.path.isfile(ca_file):
            raise ConfigError(f"ca_file {os.fspath(ca_file)!r} is not a file")
        self._timeouts = timeouts or Timeouts()
        self._ca_file = ca_file
        self._headers = dict(headers or {})
        for header, value in self._headers.items():
            if not (_matches(_HEADER_NAME, header) and _matches(_HEADER_VALUE, value)):
                raise ConfigError(f"The header {header!r} needs a name and a value of plain ASCII")
        self._key = None if api_key is None else _checked_key(api_key, "api_key")
        self._link: tuple[Dialect, Endpoint] | None = None

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    async def generate(self, request: Request, emit: Emit) -> Reply:
        settings = self._settings
        # Importing aiohttp and loading certificates would hold up every other stream.
        dialect, endpoint = self._link or await asyncio.to_thread(self._prepare)
        try:
            path, payload = dialect.build(request, settings)
        except ModelError as error:
            raise self._publishable(error) from None
        body = _encode(_merged(_merged(payload, settings.preset.body), settings.extra_body))
        attempt = 0
        while True:
            decoder = dialect.decoder(settings)
            try:
                return await endpoint.exchange(path, body, decoder, emit)
            except ModelError as error:
                failure = self._publishable(error)
            wait = failure.retry_after
            if wait is None:
                wait = min(FIRST_BACKOFF * 2 ** min(attempt, 16), MAX_BACKOFF)
                wait *= random.uniform(0.75, 1)
            attempt += 1
            hopeless = not failure.retryable or wait > MAX_RETRY_AFTER
            if hopeless or decoder.gave_output or attempt > settings.retries:
                raise failure  # out here, the original and any key in it are not its context
            logger.warning("%s (retry %d in %.1f s)", failure, attempt, wait)
            await asyncio.sleep(wait)

    def _prepare(self) -> tuple[Dialect, "Endpoint"]:
        from runcast.models.transport import Endpoint

        preset, timeouts = self._settings.preset, self._timeouts
        if self._key is None:
            self._key = self._key_from_environment()
        dialect = load_dialect(preset.dialect)
        headers = dialect.headers(self._key, self._settings) | self._headers
        if not self._settings.stream:  # silence is all there is until the answer is whole
            timeouts = msgspec.structs.replace(timeouts, silence=None)
        self._link = dialect, Endpoint(self.base_url, headers, timeouts, self._ca_file)
        return self._link

    def _key_from_environment(self) -> str:
        preset = self._settings.preset
        for variable in preset.key_variables:
            if key := _checked_key(os.environ.get(variable, ""), variable):
                return key
        if preset.key_optional or not preset.key_variables or self.base_url != preset.base_url:
            return ""
        variables = " or ".join(preset.key_variables)
        raise ModelError(f"{self.name} needs a key: set {variables}, or pass api_key", "auth")

    def _publishable(self, error: ModelError) -> ModelError:
        from runcast.models.failures import publishable

        credentials = [
            value.rpartition(" ")[2]
            for header, value in self._headers.items()
            if re.search("auth|key|token|secret|cookie", header, re.I)
        ]
        told = publishable(error, self.name, [self._key or "", *credentials])
        if told.kind == "auth" and told.status is not None:
            places = " or ".join((*self._settings.preset.key_variables, "api_key"))
            told.args = (f"{told} (check {places})",)
        return told


def resolve_model(model: str | LanguageModel) -> LanguageModel:
    """The model that a name stands for. A model is returned as it is."""
    if isinstance(model, str):
        preset, _, source = model.partition(":")
        if preset != "local":
            return Model(model)
        from runcast.models.local import LocalModel

        return LocalModel(source or None)
    if not isinstance(model, LanguageModel):
        raise ConfigError(
            'A model is a name such as "openai:gpt-5", or an object with `name` and `generate`; '
            f"got {type(model).__name__}"
        )
    return model


def _parse_name(name: str) -> tuple[str, Preset, str]:
    preset_name, colon, model = str(name).partition(":")
    if preset_name == "local":
        raise ConfigError(
            f"Pass {name!r} as a plain string, or use runcast.models.local.LocalModel for settings"
        )
    if preset_name in PRESETS and model.strip():
        return preset_name, PRESETS[preset_name], model
    if preset_name in PRESETS or not colon:
        raise ConfigError(f'Name the model as "preset:name", such as "openai:gpt-5"; got {name!r}')
    if close := get_close_matches(preset_name.lower(), PRESETS, 1, cutoff=0.75):
        raise ConfigError(f"Unknown preset {preset_name!r}: did you mean {close[0]!r}?")
    raise ConfigError(f"Unknown preset {preset_name!r}: use local, {', '.join(sorted(PRESETS))}")


def _base_url(preset_name: str, preset: Preset, given: str | None) -> str:
    url = given or (preset.url_variable and os.environ.get(preset.url_variable)) or preset.base_url
    if not url:
        raise ConfigError(f"{preset_name} needs a base URL, such as http://localhost:8080/v1")
    with suppress(ValueError):
        parts = urlsplit(url := str(url).strip().rstrip("/"))
        if parts.username or parts.password:
            url = ""
        elif parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            return url
    raise ConfigError("The base URL must be http(s)://host[:port][/path], with no user or password")


def _matches(pattern: re.Pattern[str], value: object) -> bool:
    return isinstance(value, str) and pattern.fullmatch(value) is not None


def _checked_key(key: str, source: str) -> str:
    if not (isinstance(key, str) and _matches(_HEADER_VALUE, key.strip())):
        raise ConfigError(f"{source} must be one line of plain ASCII")
    return key.strip()


def _merged(body: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Objects merge, None removes, and anything else replaces."""
    if not extra:
        return body
    body = dict(body)
    for name, value in extra.items():
        if value is None:
            body.pop(name, None)
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            body[name] = _merged(body[name], value)
        else:
            body[name] = value
    return body


def _encode(body: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return mend(json.dumps(body, ensure_ascii=False, default=msgspec.to_builtins)).encode()
