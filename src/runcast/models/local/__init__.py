"""A model that runs on this machine, with no key."""

from runcast.models.local.model import DEFAULT_SOURCE, LocalModel

__all__ = ["DEFAULT_SOURCE", "LocalModel"]
