import json
import random

import jsonpatch

from runcast.agent.state import diff


def test_one_change_in_a_long_list_is_one_operation():
    old = [{"done": 1} for _ in range(300)]
    new = [*old[:200], {"done": True}, *old[201:], "added"]
    patch = diff(old, new)
    assert [operation["path"] for operation in patch] == ["/200/done", "/-"]
    assert repr(jsonpatch.apply_patch(old, patch)) == repr(new)


def test_the_order_of_keys_is_no_change():
    assert diff({"a": 1, "b": [{"x": 1, "y": 2}]}, {"b": [{"y": 2, "x": 1}], "a": 1}) == []


def any_json(chance, depth):
    size = range(chance.randrange(4))
    match chance.choice(["object", "array"]) if depth and chance.random() < 0.8 else None:
        case "object":
            return {chance.choice(["a", "", "~/", "0"]): any_json(chance, depth - 1) for _ in size}
        case "array":
            return [any_json(chance, depth - 1) for _ in size]
    return chance.choice([None, True, 1, 1.0, 2**70, "1", "中\n"])


def test_a_patch_turns_any_value_into_any_other():
    chance = random.Random(0)
    for _ in range(2000):
        old, new = {"in": any_json(chance, 3)}, {"in": any_json(chance, 3)}
        patched = jsonpatch.apply_patch(old, diff(old, new))
        assert json.dumps(patched, sort_keys=True) == json.dumps(new, sort_keys=True)
