"""One HTTP exchange with a provider. Only this module and its pump know aiohttp."""

import asyncio
import ipaddress
import os
import ssl
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from runcast.errors import ConfigError, ModelError
from runcast.models import failures
from runcast.models.base import Emit, Reply
from runcast.models.dialects.decoder import Decoder
from runcast.models.pump import NETWORK_ERRORS, TRAILER_WAIT, Pump
from runcast.models.settings import Timeouts
from runcast.models.watchdog import Watchdog
from runcast.version import __version__

_HEADERS = {
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",  # compression holds tokens back, and unpacks without bound
    "User-Agent": f"runcast/{__version__}",
}


class Endpoint:
    """Where a model's requests go, with all that can be worked out once."""

    def __init__(
        self,
        base_url: str,
        headers: dict[str, str],
        timeouts: Timeouts,
        ca_file: str | os.PathLike[str] | None,
        repeatable: bool = True,
    ) -> None:
        self._base = URL(base_url)
        self._repeatable = repeatable
        self._urls: dict[str, URL] = {}
        self._headers = CIMultiDict(_HEADERS)
        for name, value in headers.items():
            self._headers[name] = value
        self._timeouts = timeouts
        self._connect_timeout = aiohttp.ClientTimeout(total=None, connect=timeouts.connect)
        self._proxy = _proxy_for(self._base)
        try:
            self._ssl = ssl.create_default_context(cafile=ca_file) if ca_file else True
        except OSError:
            raise ConfigError("ca_file must be a readable file of PEM certificates") from None

    async def exchange(self, path: str, body: bytes, decoder: Decoder, emit: Emit) -> Reply:
        """Post `body`, and pass what `decoder` makes of the answer to `emit`."""
        response = None
        broken: ModelError | None = None
        deadline = asyncio.timeout(None)
        watchdog = Watchdog(deadline, self._timeouts)
        try:
            async with deadline:
                response = await self._post(path, body)
                watchdog.heard = monotonic()
                if 200 <= response.status < 300:
                    watchdog.on_tick = partial(_notice_severed, response)
                    await Pump(response.content, decoder, emit, watchdog).run()
                else:
                    watchdog.wind_down(TRAILER_WAIT)
                    broken = await _refusal(response, decoder)
        except NETWORK_ERRORS as error:  # TimeoutError is one
            if watchdog.heard == inf and not deadline.expired():
                raise  # the consumer's own
            if response is not None and response.status >= 300:
                broken = failures.from_response(
                    response.status, response.headers, b"", decoder.preset
                )
            elif watchdog.verdict:
                broken = ModelError(watchdog.verdict, "timeout")
            else:
                broken = self._explain(error, answering=response is not None)
        finally:
            watchdog.cancel()
            if response is not None:
                response.close()  # a body read to its end has already given its connection back
        if decoder.done:  # the provider's last word outranks how the connection then ended
            broken = None
        if deltas := decoder.end():
            await emit(deltas)
        if broken and not decoder.whole:
            raise broken
        return decoder.reply()

    async def _post(self, path: str, body: bytes) -> aiohttp.ClientResponse:
        url = self._urls.get(path)
        if url is None:
            whole = self._base.raw_path.rstrip("/") + quote(path)
            url = self._base.with_path(whole, encoded=True, keep_query=True)
            self._urls[path] = url
        pool = _pools.get(asyncio.get_running_loop()) or await _Pool.open()
        if not self._repeatable:  # A stale connection looks like a crash, so it gets a new one.
            return await self._send(pool.fresh, url, body)
        try:
            return await self._send(pool.reusing, url, body)
        except aiohttp.ClientConnectorError:
            raise
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError):
            # The server may have dropped this idle connection, and then its neighbours too.
            return await self._send(pool.fresh, url, body)

    async def _send(
        self, session: aiohttp.ClientSession, url: URL, body: bytes
    ) -> aiohttp.ClientResponse:
        return await session.post(
            url,
            data=_Body(body),
            headers=self._headers,
            allow_redirects=False,
            proxy=self._proxy,
            ssl=self._ssl,
            timeout=self._connect_timeout,
        )

    def _explain(self, error: Exception, answering: bool) -> ModelError:
        # aiohttp's own texts can quote request headers and proxy passwords.
        peer = f"{self._base.host}:{self._base.port}" + (" by proxy" if self._proxy else "")
        if answering:
            return ModelError("the connection broke before the answer ended", "truncated")
        if isinstance(error, TimeoutError):
            return ModelError(f"connecting to {peer} timed out", "timeout")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            advice = "for a private CA, set ca_file"
            return ModelError(f"the certificate of {peer} is not trusted; {advice}", "protocol")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            refused = error.status in (403, 407)
            return ModelError(
                f"the proxy answered HTTP {error.status}", "auth" if refused else "transient"
            )
        if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientResponseError):
            return ModelError(f"{peer} does not speak {self._base.scheme.upper()}", "protocol")
        if isinstance(error, aiohttp.ClientConnectorError):
            return ModelError(f"cannot connect to {peer}")
        return ModelError(f"{peer} closed the connection without an answer")


class _Body(aiohttp.payload.Payload):
    """Bytes of any size. aiohttp's own kind warns above 1 MiB, which one photo passes."""

    _autoclose = True

    def __init__(self, value: bytes) -> None:
        super().__init__(value, content_type="application/json")
        self._size = len(value)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: aiohttp.abc.AbstractStreamWriter) -> None:
        await writer.write(self._value)


def _notice_severed(response: aiohttp.ClientResponse) -> None:
    """After a malformed chunk, aiohttp closes the socket and does not tell the body's reader."""
    connection = response.connection
    if connection is not None and connection.transport is None and not response.content.is_eof():
        response.content.set_exception(aiohttp.ClientPayloadError())


async def _refusal(response: aiohttp.ClientResponse, decoder: Decoder) -> ModelError:
    try:
        body = await response.content.readexactly(failures.MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as short:
        body = short.partial
    return failures.from_response(response.status, response.headers, body, decoder.preset)


class _Pool:
    """The connections of one event loop."""

    def __init__(self) -> None:
        self.reusing = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=30))
        self.fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self._lifetime = self._until_shutdown()

    @classmethod
    async def open(cls) -> "_Pool":
        for loop in list(_pools):
            if loop.is_closed():  # by hand, without shutting its generators down
                _pools.pop(loop, None)
        pool = _pools[asyncio.get_running_loop()] = cls()
        await anext(pool._lifetime)
        return pool

    async def _until_shutdown(self) -> AsyncGenerator[None, None]:
        """`asyncio.run` closes parked generators last, so nobody has to close the pool."""
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _pools.pop(loop, None)
            await self.reusing.close()
            await self.fresh.close()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
    )


def _proxy_for(url: URL) -> URL | None:
    host = url.host or ""
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return None
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(f"{host}:{url.port}"):
        return None
    with suppress(ValueError):
        parsed = URL(proxy if "://" in proxy else f"http://{proxy}")
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    raise ConfigError(f"{url.scheme.upper()}_PROXY must be an http:// or https:// address")
