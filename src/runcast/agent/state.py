"""JSON values that a run shares with its client, and the patches between them."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from runcast import events as ev

_Layer = dict[str, Raw] | list[Raw] | str | int | float | bool | None
_outer_layer = msgspec.json.Decoder(_Layer).decode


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


def diff(old: Any, new: Any) -> list[dict[str, Any]]:
    """The JSON Patch from `old` to `new`. It shares no value with either.

    It looks for no moves, which is what makes general differs quadratic on long lists.
    """
    return list(_changes(Raw(to_json(old)), Raw(to_json(new)), ""))


def _changes(old_json: Raw, new_json: Raw, path: str) -> Iterator[dict[str, Any]]:
    """Compares text, so that only what differs is parsed, and True is not taken for 1."""
    if old_json == new_json:
        return
    old, new = _outer_layer(old_json), _outer_layer(new_json)
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            child = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": child}
            elif key not in old:
                yield _put("add", child, new[key])
            else:
                yield from _changes(old[key], new[key], child)
    elif isinstance(old, list) and isinstance(new, list) and len(new) >= len(old):
        for index, item in enumerate(old):
            if item != new[index]:
                yield from _changes(item, new[index], f"{path}/{index}")
        for item in new[len(old) :]:
            yield _put("add", f"{path}/-", item)
    else:
        yield _put("replace", path, new_json)


def _put(op: str, path: str, value: Raw) -> dict[str, Any]:
    return {"op": op, "path": path, "value": msgspec.json.decode(value)}
