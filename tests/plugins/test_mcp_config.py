import json

import pytest

from runcast.errors import ConfigError
from runcast.plugins import load_mcp_servers

SERVERS = {
    "files": {"command": "npx", "args": ["-y", "données", 8], "env": {"KEY": "${KEY}", "ON": True}},
    "web": {
        "type": "http",
        "url": "${BASE:-http://127.0.0.1:1}/mcp",
        "headers": {"Authorization": "Bearer ${env:KEY}"},
        "timeoutSeconds": 5,
        "approval": ["send"],
        "autoApprove": [],
    },
    "off": {"command": "${UNSET}", "disabled": True},
}


@pytest.mark.parametrize("key", ["mcpServers", "servers"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_as_editors_save_it(tmp_path, monkeypatch, caplog, key, encoding):
    monkeypatch.setenv("KEY", "sesame")
    text = json.dumps({"theme": "dark", key: SERVERS}, indent=2, ensure_ascii=False)
    (path := tmp_path / "mcp.json").write_text(text, encoding, newline="\r\n")
    files, web = load_mcp_servers(path)
    assert (files.command, files.args) == ("npx", ["-y", "données", "8"])
    assert files.env == {"KEY": "sesame", "ON": "true"}
    assert (web.url, web.timeout) == ("http://127.0.0.1:1/mcp", 5)
    assert web.headers == {"Authorization": "Bearer sesame"}
    assert [await web.needs_approval(name, {}) for name in ("send", "read")] == [True, False]
    assert "autoApprove" in caplog.text


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ('{"a": {"command": "a",}}', "line 1 column 3.*trailing commas"),
        ('{"a": {"command": "a"}, "a": {"command": "b"}}', "'a' is there twice"),
        ("[]", 'must hold {"mcpServers"'),
        ('{"a": {}}', "'a'.*a command or a url"),
        ('{"a": "npx"}', "'a'.*object"),
        ('{"a": {"command": "a", "args": "-y"}}', "'a'.*array.*args"),
        ('{"a": {"command": "a", "disabled": "yes"}}', "disabled"),
        ('{"a": {"type": "sse", "url": "http://127.0.0.1"}}', "Streamable HTTP"),
        ('{"a": {"command": "${NOT_SET_ANYWHERE}"}}', "NOT_SET_ANYWHERE} has no value"),
        ('{"a": {"command": "${input:key}"}}', "input:key} has no value"),
    ],
)
def test_a_mistake_is_named(tmp_path, entries, cause):
    (path := tmp_path / "mcp.json").write_text(f'{{"mcpServers": {entries}}}')
    with pytest.raises(ConfigError, match=f"mcp.json.*{cause}"):
        load_mcp_servers(path)
