"""Tools as people write them."""

from __future__ import annotations

import enum
import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Literal, Optional

import pytest
from pydantic import BaseModel, Field

from runcast import Agent, Context, ScriptedModel, tool
from runcast.errors import ConfigError
from runcast.models import call

if TYPE_CHECKING:
    from sqlite3 import Connection


async def step(function, /, **arguments):
    model = ScriptedModel(lambda request: call(request.tools[0].name, **arguments), "done")
    return (await Agent(model, tools=[function]).run("q", user="ada")).steps[0]


async def output(function, /, **arguments):
    return (await step(function, **arguments)).output


def parameters(function):
    return tool(function).spec.parameters["properties"]


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Item(BaseModel):
    size: Size
    parts: list[Item] = []


@dataclass
class Parcel:
    items: list[Item]
    due: date


async def test_models_dataclasses_and_enums_go_in_and_out():
    def ship(parcel: Parcel, size: Size = Size.SMALL, speed: Literal["slow", "fast"] = "slow"):
        assert parcel.items[0].parts[0].size is Size.LARGE and parcel.due.year == 2030
        return {"parcel": parcel, "size": size, "label": PurePosixPath("a/b")}

    parcel = {"items": [{"size": "s", "parts": [{"size": "l", "parts": []}]}], "due": "2030-01-02"}
    expected = {"parcel": parcel, "size": "s", "label": "a/b"}
    assert json.loads(await output(ship, parcel=parcel)) == expected
    schema = tool(ship).spec.parameters
    assert schema["required"] == ["parcel"] and schema["$defs"]["Size"]["enum"] == ["s", "l"]
    assert "parcel.due: Field required" in await output(ship, parcel={"items": []})


async def test_fields_describe_constrain_and_default():
    def find(
        query: Annotated[str, "What to find"],
        limit: Annotated[int, Field(ge=1, description="How many")] = 5,
        page: int = Field(2, le=9, description="Which page"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        owner: str = Field(description="Whose"),
    ):
        return [query, limit, page, tags, owner]

    assert parameters(find) == {
        "query": {"type": "string", "description": "What to find"},
        "limit": {"type": "integer", "minimum": 1, "default": 5, "description": "How many"},
        "page": {"type": "integer", "maximum": 9, "default": 2, "description": "Which page"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "owner": {"type": "string", "description": "Whose"},
    }
    assert await output(find, query="q", owner="o") == '["q",5,2,[],"o"]'
    problems = await output(find, query="q", limit=0, page=10, extra=1)
    assert all(f"{name}: " in problems for name in ("limit", "page", "owner", "extra"))


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Its name.",
        ":param city: Its name.",
        "Parameters\n----------\ncity : str\n    Its name.",
    ],
)
def test_each_docstring_style(section):
    def weather(city: str): ...

    weather.__doc__ = f"The weather.\n\nIn Celsius.\n\n{section}\n"
    assert tool(weather).spec.description == "The weather.\n\nIn Celsius."
    assert parameters(weather)["city"]["description"] == "Its name."


async def test_any_parameter_name_and_no_annotation():
    def odd(json, schema: int, _id: str, model_config: bool, *, title: str = "t"):
        return [json, schema, _id, model_config, title]

    assert list(parameters(odd)) == ["json", "schema", "_id", "model_config", "title"]
    assert await output(odd, json={}, schema=1, _id="i", model_config=True) == '[{},1,"i",true,"t"]'


async def test_the_context_is_no_argument():
    def plain(who: Context) -> Connection:
        return who.user

    async def optional(who: Optional[Context] = None):  # noqa: UP045
        return who.user

    for function in (plain, optional):
        assert parameters(function) == {} and await output(function) == "ada"
        assert (await step(function, who="eve")).status == "error"


async def test_what_a_partial_fixes_is_hidden_from_the_model():
    async def orders(db: Connection, status: str, tenant: str, pool: Connection):
        """List orders."""
        return f"{db} {status} {tenant}"

    fixed = functools.partial(orders, "db", tenant="acme", pool=None)
    spec = tool(fixed).spec
    assert (spec.name, spec.description) == ("orders", "List orders.")
    assert list(parameters(fixed)) == ["status"]
    assert await output(fixed, status="open") == "db open acme"
    assert (await step(fixed, status="open", tenant="other")).status == "error"


class Shop:
    """Look up stock."""

    def __init__(self, name):
        self.name = name

    async def __call__(self, size: Size):
        return f"{self.name} {size.value}"

    def plain(self, size: Size):
        return f"{self.name} {size.value}"

    @tool(timeout=30)
    def decorated(self, size: Size):
        return f"{self.name} {size.value}"

    @classmethod
    def of_class(cls, size: Size):
        return f"a {size.value}"


async def test_methods_and_callable_objects():
    shop, other = Shop("a"), Shop("b").decorated
    for function in (shop, shop.plain, shop.decorated, Shop.of_class):
        assert await output(function, size="l") == "a l"
    assert await output(other, size="l") == other(Size.LARGE) == "b l"
    assert (tool(shop).spec.name, tool(shop).spec.description) == ("Shop", "Look up stock.")


async def test_decorated_functions():
    def traced(function):
        return functools.wraps(function)(lambda *args, **named: function(*args, **named))

    @traced
    async def wrapped(size: Size):
        return size.name

    @functools.cache
    def cached(size: Size):
        return size.name

    assert await output(wrapped, size="s") == await output(cached, size="s") == "SMALL"


def test_renaming_a_tool_keeps_its_approval():
    renamed = tool(tool(Shop("a").plain, approval=True), name="stock")
    assert (renamed.spec.name, renamed.approval) == ("stock", True)


def test_what_cannot_be_a_tool_says_why():
    def starred(*names): ...
    def unresolved(db: Connection): ...
    def opaque(shop: Shop): ...
    def callback(then: Callable[[], None]): ...
    def generator():
        yield

    for tools, cause in [
        ([starred], r"\*names cannot be passed by name"),
        ([unresolved], "'Connection' is not defined"),
        ([opaque], "opaque cannot be a tool.*Shop"),
        ([callback], "callback cannot be a tool"),
        ([generator], "it is a generator"),
        ([lambda: 1], "name=..."),
        ([Shop.plain], "from an instance"),
        ([Shop.decorated], "from an instance"),
        (["calculator"], "A tool is a function"),
        ([Shop("a"), Shop("b")], "Two tools"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            Agent(ScriptedModel(), tools=tools)
    with pytest.raises(ConfigError, match="timeout"):
        tool(Shop("a"), timeout=0)
