"""What a route is given, and the plain responses that it can return."""

import asyncio
import codecs
import functools
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.types import Receive, Scope

from runcast.agent.run import RunInput
from runcast.errors import InvalidRequest, RuncastError
from runcast.host.host import Host
from runcast.host.records import TOO_DEEP
from runcast.host.subscription import AnySubscription
from runcast.messages import SystemMessage
from runcast.server.options import PUBLIC, ServerOptions

logger = logging.getLogger("runcast")
T = TypeVar("T")

_STATUS_OF_CODE = {
    "invalid_request": 400,
    "tool_error": 400,
    "not_found": 404,
    "thread_running": 409,
    "replay_unavailable": 410,
    "overloaded": 503,
    "store_unavailable": 503,
}


class HttpError(RuncastError):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = dict(headers or {})

    @classmethod
    def of(cls, error: Exception) -> "HttpError":
        """What a client may be told about an error. An unexpected one goes to the log instead."""
        if isinstance(error, HttpError):
            return error
        if not isinstance(error, RuncastError) or error.code not in _STATUS_OF_CODE:
            logger.error("A request failed", exc_info=error)
            return cls(500, "internal_error", "The server failed. Its log has the details.")
        status = _STATUS_OF_CODE[error.code]
        told = cls(status, error.code, str(error), {"retry-after": "1"} if status == 503 else None)
        told.retryable = error.retryable
        return told


@dataclass(slots=True)
class Call:
    """A request that the guard has let in."""

    host: Host
    options: ServerOptions
    scope: Scope
    receive: Receive
    headers: dict[str, str]
    user: str | None = None
    params: dict[str, str] = field(default_factory=dict)
    body: bytes | msgspec.Raw | None = None

    @property
    def query(self) -> QueryParams:
        return QueryParams(self.scope["query_string"])

    async def json(self, kind: type[T]) -> T:
        """The body as `kind`. An empty one counts as `{}`."""
        if self.body is None:
            self.body = await self._read_body()
        return decode(self.body or b"{}", kind)

    async def _read_body(self) -> bytes:
        limit, pieces, size = self.options.max_body_bytes, [], 0
        declared = self.headers.get("content-length", "")
        if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
            raise _too_large(limit)
        try:
            async with asyncio.timeout(self.options.body_timeout):
                while True:
                    message = await self.receive()
                    if message["type"] != "http.request":
                        raise InvalidRequest("The client left before its body was complete.")
                    pieces.append(message.get("body", b""))
                    size += len(pieces[-1])
                    if size > limit:
                        raise _too_large(limit)
                    if not message.get("more_body"):
                        break
        except TimeoutError:
            late = f"The body did not arrive within {self.options.body_timeout:g} s."
            raise HttpError(408, "request_timeout", late, {"connection": "close"}) from None
        label = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        if size and label != "application/json":
            raise HttpError(415, "invalid_request", "Send Content-Type: application/json.")
        return b"".join(pieces).removeprefix(codecs.BOM_UTF8)

    async def start(self, input: RunInput, orphan_timeout: float | None = None) -> AnySubscription:
        """Start a run for this client. Every protocol goes through here."""
        input.user = self.user
        if not self.options.client_instructions:
            input.messages = [m for m in input.messages if not isinstance(m, SystemMessage)]
        return await self.host.start(input, orphan_timeout)

    @property
    def may_list(self) -> bool:
        return self.options.auth is not PUBLIC

    def require_listing(self) -> None:
        if not self.may_list:
            raise HttpError(403, "forbidden", "A public server neither lists nor clears threads.")


def decode(data: bytes | str | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"Invalid request: {str(error)[:300]}") from None
    except UnicodeError:
        raise InvalidRequest("Invalid request: the JSON is not UTF-8.") from None
    except RecursionError:
        raise InvalidRequest(TOO_DEEP) from None


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff", **(headers or {})}
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def iso_time(milliseconds: int) -> str:
    return f"{_iso_second(milliseconds // 1000)}.{milliseconds % 1000:03}Z"


@functools.lru_cache(maxsize=4)
def _iso_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _too_large(limit: int) -> HttpError:
    return HttpError(413, "request_too_large", f"The body is past the limit of {limit} bytes.")
