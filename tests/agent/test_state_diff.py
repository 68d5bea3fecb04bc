import jsonpatch
import pytest

from runcast.agent.state import diff


@pytest.mark.parametrize("place", [0, 127, 128, 299])
def test_one_change_in_a_long_list_is_one_operation(place):
    old = [{"done": 1} for _ in range(300)]
    new = [*old[:place], {"done": True}, *old[place + 1 :], "added"]
    patch = list(diff(old, new))
    assert [operation["path"] for operation in patch] == [f"/{place}/done", "/-"]
    assert repr(jsonpatch.apply_patch(old, patch)) == repr(new)
