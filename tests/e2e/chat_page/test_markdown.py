"""Model text: it runs nothing, loads nothing, and costs no more to draw as it grows."""

import json
import random

import pytest
from playwright.async_api import expect

from runcast import ScriptedModel, tool
from runcast.models import call
from runcast.models.base import Thought

HTML = '<img src="/leak" onerror="window.hit=1"><script>window.hit=1</script>'
HOSTILE = [
    HTML,
    f"<code>{HTML}",
    '<svg onload="window.hit=1"><style>*{display:none}</style><iframe src="/leak"></iframe>',
    '<form action="/leak"><input name="message" id="message"></form><meta http-equiv="refresh">',
    "![a](/leak) ![b][ref] [![c](/leak)](/leak)\n\n[ref]: /leak",
    "[a](javascript:window.hit=1) [b](JaVa&#x53;cript:window.hit=1) <javascript:window.hit=1>",
    "[c](data:text/html,x) [d](//127.0.0.1/leak) [e](api/v1/chat/stream?message=x) [f](#thread=x)",
    f"![{HTML}](/leak '{HTML}')",
    f'```"onclick="window.hit=1\n{HTML}\n```\n\n```html\n{HTML}\n```\n\n```__proto__\nx\n```',
    f"| {HTML} |\n|-|\n| {HTML} |",
]
FOREIGN = "img, script, style, iframe, form, input, meta, a[href], [onerror], [onload], [id]"


@pytest.mark.parametrize("policy", ["enforced", "removed"])
async def test_hostile_text_stays_text(chat, start, policy):
    """It must be safe even behind a proxy that drops the Content-Security-Policy."""

    async def without_policy(route):
        await route.fulfill(response=await route.fetch(), headers={"content-type": "text/html"})

    if policy == "removed":
        await chat.page.route("**/", without_policy)
    requested = []
    chat.page.on("request", lambda request: requested.append(request.url))
    text = "\n\n".join(HOSTILE)
    plan = json.dumps({"steps": [{"action": "fetch", "reason": HTML}], "summary": HTML})
    fetch = tool(lambda address: text, name="fetch", approval=True)
    script = plan, [Thought(text), call("fetch", address=HTML), call(HTML)], text
    await start(ScriptedModel(*script, delay=0.005), tools=[fetch], plan=True)
    foreign = chat.page.locator("#messages, #threads, #title").locator(FOREIGN)
    await chat.ask(HTML)
    await expect(chat.page.locator(".approval")).to_contain_text("onerror")
    await expect(foreign).to_have_count(1)  # The thread's own link.
    await chat.button("Approve").click()
    for _ in ("live", "stored"):
        await expect(chat.text).to_contain_text(HTML)
        await chat.finished()
        await expect(chat.page.locator(".step dd").get_by_text("<iframe")).to_have_count(1)
        await expect(foreign).to_have_count(1)
        assert await chat.page.evaluate("window.hit") is None
        await chat.page.reload()
    assert not [url for url in requested if "leak" in url]


async def test_links_open_apart_and_an_image_becomes_a_link(chat, serve, start, model):
    url = (await start(model)).url
    model.end(f"[Docs]({url}/docs 'A lie') ![A cat]({url}/cat.png)")
    await chat.ask("Show me")
    links = chat.text.get_by_role("link")
    await expect(links).to_have_text(["Docs", "Image: A cat"])
    for name, value in {"target": "_blank", "rel": "noopener noreferrer"}.items():
        await expect(links.last).to_have_attribute(name, value)
    await expect(links.first).to_have_attribute("title", f"{url}/docs")


async def test_markdown_too_deep_to_parse_is_shown_as_it_is(chat, start):
    text = ">" * 20_000 + " deep"
    await start(ScriptedModel([text]))
    await chat.ask("Nest")
    await chat.shows(text)


def lines(pattern, count):
    return "".join(pattern.format(n) for n in range(1, count + 1))


BLOCKS = {
    "paragraphs": lambda n: lines("Some **bold** words, number {}.\n\n", n),
    "paragraph": lambda n: lines("Some **bold words** and `code`, number {}. ", n),
    "chinese": lambda n: lines("这是第{}句话。它没有空格。也没有换行。", n),
    "code": lambda n: "```python\n" + lines("def f{0}():\n    return '*{0}*'\n\n", n) + "```",
    "list": lambda n: lines("{0}. Item *{0}* of many\n   - within it\n", n),
    "loose list": lambda n: lines("- Item {} of the many that follow\n\n", n),
    "table": lambda n: "| A | B |\n|---|--:|\n" + lines("| row<br>`{0}` | {0} of many |\n", n),
    "quotation": lambda n: lines("> Quoted line number {} of many\n", n),
    "code in a list": lambda n: "1. Run:\n\n   ```\n" + lines("   echo line {}\n", n) + "   ```",
    "long item": lambda n: "- One\n- " + lines("Sentence number {} of one item. ", n),
    "quoted list": lambda n: lines("> - Quoted item number {}\n>\n", n),
    "nested list": lambda n: "- Top\n" + lines("  - Inner item number {}\n", n),
}
SMALL = [
    *("# Heading", "Title\n===", "---", "2 apples", "10. ten\n11. eleven", "#tag", "- [x] done"),
    *("    indented\n\n    code", "~~~\n```\n~~~", "a\r\nb", "[late][x]", "[x]: mailto:a@b.test"),
]

GROW = """async (pieces) => {
  const { GrowingText } = await import("./static/js/growing-text.js");
  const { render } = await import("./static/js/markdown.js");
  // Frames on demand, and a clock that stands still, so that every piece is drawn.
  let frame;
  window.requestAnimationFrame = (callback) => ((frame = callback), 1);
  performance.now = () => 0;
  const [sanitize, sizes] = [DOMPurify.sanitize, []];
  const text = new GrowingText();
  DOMPurify.sanitize = (html, options) => (sizes.push(html.length), sanitize(html, options));
  for (const piece of pieces) {
    text.append(piece);
    frame();
  }
  DOMPurify.sanitize = sanitize;
  const growing = text.element.cloneNode(true);
  text.finish();
  const whole = document.createElement("div");
  whole.append(render(pieces.join("")));
  const outline = (root) => [
    root.textContent.replace(/\\s+/g, " ").trim(),
    ["pre", "ul", "ol", "li", "table", "tr", "strong", "blockquote", ":scope > p"].map(
      (selector) => root.querySelectorAll(selector).length,
    ),
  ];
  const markup = (root) => Array.from(root.children, (block) => block.outerHTML);
  return {
    drawn: sizes.reduce((sum, size) => sum + size),
    growing: [outline(growing), outline(whole)],
    finished: [markup(text.element), markup(whole)],
  };
}"""


def in_pieces(text, chance, longest):
    pieces = []
    while text:
        size = chance.randint(1, longest)
        pieces.append(text[:size])
        text = text[size:]
    return pieces


@pytest.mark.parametrize("kind", BLOCKS)
async def test_a_long_block_looks_right_as_it_grows_at_a_linear_cost(chat, start, model, kind):
    await start(model)
    drawn = []
    for count in (150, 600):
        pieces = in_pieces(BLOCKS[kind](count), random.Random(1), 150)
        result = await chat.page.evaluate(GROW, pieces)
        assert result["growing"][0] == result["growing"][1]
        assert result["finished"][0] == result["finished"][1]
        drawn.append(result["drawn"])
    assert drawn[1] < 6 * drawn[0]  # Drawing all of it each time would make this 16.


async def test_however_it_is_split_the_result_is_that_of_one_rendering(chat, start, model):
    await start(model)
    for seed in range(30):
        chance = random.Random(seed)
        blocks = [make(chance.choice([1, 3, 40])) for make in chance.sample([*BLOCKS.values()], 4)]
        blocks += chance.sample(SMALL, 6)
        chance.shuffle(blocks)
        text = "".join(block + chance.choice(["\n", "\n\n", "\n\n"]) for block in blocks)
        result = await chat.page.evaluate(GROW, in_pieces(text, chance, chance.choice([9, 300])))
        assert result["finished"][0] == result["finished"][1], seed
