import os

import pytest

from runcast.models import PRESETS
from tests.models.support import Provider


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """No real key or proxy takes part, and no test waits out a back-off."""
    names = [name for name in os.environ if name.lower().endswith("_proxy")]
    for preset in PRESETS.values():
        names += filter(None, [*preset.key_variables, preset.url_variable])
    for name in names:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("runcast.models.model.FIRST_BACKOFF", 0.001)


@pytest.fixture
async def provider():
    provider = await Provider().start()
    yield provider
    await provider.stop()
