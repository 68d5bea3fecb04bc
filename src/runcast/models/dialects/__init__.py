"""Wire protocols. Each module is a request builder and a decoder, and does no I/O."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from runcast.models.base import Request
from runcast.models.settings import Settings

if TYPE_CHECKING:
    from runcast.models.dialects.decoder import Decoder


class Dialect(NamedTuple):
    headers: Callable[[str, Settings], dict[str, str]]
    """Takes the key, which may be empty."""
    build: Callable[[Request, Settings], tuple[str, dict[str, Any]]]
    """Gives the path and the body."""
    decoder: Callable[[Settings], "Decoder"]


def load_dialect(name: str) -> Dialect:
    dialect: Dialect = import_module(f"{__name__}.{name}").DIALECT
    return dialect
