"""How the chat page's files are served. The page itself is tested in a browser, in e2e/."""

import re

import pytest
from yarl import URL

from runcast import Agent, ScriptedModel
from runcast.server.page.routes import STATIC

REFERENCE = re.compile(
    r'(?:<(?:script|link|img) [^>]*(?:src|href)=|^import (?:[^;]* from )?)"(.+?)"', re.M
)


@pytest.fixture
async def url(serve):
    return URL((await serve(Agent(ScriptedModel()), auth="secret")).url)


async def test_all_that_the_page_refers_to_loads_without_a_token(url, http):
    waiting, served = [url / ""], {}
    while waiting:
        if (address := waiting.pop()) in served:
            continue
        response = await http.get(address)
        assert response.status == 200, address
        served[address] = await response.read()
        if "vendor" in address.parts:
            continue
        for reference in REFERENCE.findall(served[address].decode()):
            assert not re.match(r"/|\w+:", reference), f"{reference} is not relative"
            waiting.append(address.join(URL(reference)))
    shipped = [f for f in STATIC.rglob("*") if f.suffix in (".html", ".js", ".css", ".svg")]
    assert set(served.values()) == {file.read_bytes() for file in shipped}


@pytest.mark.parametrize(
    ("path", "media_type"),
    [
        ("", "text/html"),
        ("?slash", "text/javascript"),
        ("static/js/main.js", "text/javascript"),
        ("static/css/base.css", "text/css"),
        ("static/icon.svg", "image/svg+xml"),
    ],
)
async def test_files_are_labelled_and_under_a_strict_policy(url, http, path, media_type):
    response = await http.get(f"{url}/{path}")
    assert response.content_type == media_type
    assert response.headers["x-content-type-options"] == "nosniff"
    policy = dict(
        rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; ")
    )
    assert set(policy.values()) == {"'self'", "'none'"}
    assert {policy[name] for name in ("default-src", "base-uri", "frame-ancestors")} == {"'none'"}


async def test_a_file_is_compressed_on_request_and_not_sent_twice(url, http):
    address = url / "static/js/main.js"
    plain = await http.get(address, headers={"accept-encoding": "identity"})
    packed = await http.get(address, headers={"accept-encoding": "gzip"})
    assert packed.content_length < plain.content_length
    assert await packed.read() == await plain.read()
    known = {"if-none-match": plain.headers["etag"]}
    assert (await http.get(address, headers=known)).status == 304
    assert (await http.get(url / "static/js/api.js", headers=known)).status == 200


@pytest.mark.parametrize("path", ["../routes.py", "..%2Froutes.py", "js", "js/missing.js"])
async def test_no_other_file_is_served(url, http, path):
    address = URL(f"{url}/static/{path}", encoded=True)
    assert (await http.get(address, headers={"authorization": "Bearer secret"})).status == 404


async def test_a_server_with_no_auth_shows_the_page_to_its_own_machine_only(serve, http):
    url = (await serve(Agent(ScriptedModel()))).url
    assert (await http.get(url, headers={"sec-fetch-site": "cross-site"})).status == 200
    refused = await http.get(url, headers={"via": "1.1 proxy"})
    assert refused.status == 403
    assert "--token" in await refused.text()


def test_each_third_party_file_has_its_licence_and_is_listed():
    listing = (STATIC / "vendor/README.md").read_text()
    files = list(STATIC.glob("vendor/*/*.js"))
    assert len(files) == listing.count(".js` |") > 0
    assert all((file.parent / "LICENSE").exists() and file.name in listing for file in files)
