import pytest

from tests.support.mcp_peer import Peer


@pytest.fixture
def peer(tmp_path):
    return Peer(tmp_path)
