"""What `runcast.server` offers on the base install.

A module often defines an agent and its app together. A script that only wants the agent can
import it, and serving the app says what to install.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from runcast.errors import missing_extra


def is_installed() -> bool:
    try:
        import prometheus_client  # noqa: F401
        import starlette  # noqa: F401
    except ImportError:
        return False
    return True


def create_app(agents: object, **options: object) -> Callable[..., Awaitable[None]]:
    async def refuse(scope: Any, receive: Any, send: Any) -> None:
        error = missing_extra("server", "The server")
        if scope["type"] != "lifespan":
            raise error
        await receive()
        await send({"type": "lifespan.startup.failed", "message": str(error)})

    return refuse


def __getattr__(name: str) -> NoReturn:
    if name in ("App", "ExternalAgent", "RemoteAgent"):
        raise missing_extra("server", "The server")
    raise AttributeError(name)
