"""JSON values that a run shares with its client, and the patches between them."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from runcast import events as ev

_STRETCH = 128
"""A long list is compared this many items at a time, since most of it seldom changes."""


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


to_json = msgspec.json.Encoder(enc_hook=_plain).encode


def json_copy(value: Any) -> Any:
    """A deep copy as plain JSON. It holds the GIL, so other threads cannot tear it."""
    return msgspec.json.decode(to_json(value))


def checked(event: ev.Event) -> ev.Event:
    """A copy of an application's event. A wrong type fails now, and not when it is read."""
    copy: ev.Event = msgspec.json.decode(to_json(event), type=ev.Event)
    return copy


def diff(old: Any, new: Any, path: str = "") -> Iterator[dict[str, Any]]:
    """The JSON Patch from `old` to `new`.

    It looks for no moves, which is what makes general differs quadratic on long lists.
    """
    if _same(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            child = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": child}
            elif key not in old:
                yield {"op": "add", "path": child, "value": new[key]}
            else:
                yield from diff(old[key], new[key], child)
    elif isinstance(old, list) and isinstance(new, list) and len(new) >= len(old):
        for start in range(0, len(old), _STRETCH):
            end = min(start + _STRETCH, len(old))
            if not _same(old[start:end], new[start:end]):
                for index in range(start, end):
                    yield from diff(old[index], new[index], f"{path}/{index}")
        for item in new[len(old) :]:
            yield {"op": "add", "path": f"{path}/-", "value": item}
    else:
        yield {"op": "replace", "path": path, "value": new}


def _same(old: Any, new: Any) -> bool:
    return bool(old == new) and to_json(old) == to_json(new)  # In Python alone, True equals 1.
