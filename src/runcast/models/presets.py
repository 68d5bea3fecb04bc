"""What differs between vendors, as data. Add to `PRESETS` to name a vendor of your own."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace


class Preset(Struct, frozen=True):
    base_url: str | None = None
    """None if the caller must give one."""
    key_variables: tuple[str, ...] = ()
    dialect: Literal["chat", "responses", "anthropic", "dashscope"] = "chat"
    key_optional: bool = False
    url_variable: str | None = None
    body: dict[str, Any] = {}
    """Merged into every request."""
    media: tuple[str, ...] = ("image/", "application/pdf")
    """Prefixes of the media types that it takes. Text files are always sent, as text."""
    output: Literal["json_schema", "json_object", "prompt"] = "json_schema"
    """How structured output is asked for. The last two put the schema in the instructions."""
    call_ids: str | None = None
    """A pattern for the call ids that it takes. Others are sent as nine hex digits."""
    forced_tools: Literal["yes", "without_thinking", "no"] = "yes"
    throttles_as_quota: bool = False
    """It words per-minute limits as if they were about billing."""
    reasoning: Literal["effort", "thinking", "enable_thinking", "object"] = "effort"
    """The request field that the `reasoning` setting becomes."""

    # The rest applies to Chat Completions, and to DashScope's protocol, which wraps it.
    cap_field: str = "max_tokens"
    stream_options: bool = True
    echo_reasoning: Literal["no", "field", "field_always", "parts"] = "no"
    """How earlier reasoning goes back: as `reasoning_content` or as parts of `content`."""
    think_tags: bool = True
    """Treat a leading `<think>...</think>` as reasoning."""
    foreign_signature: str | None = None
    """The thought signature for a call that another vendor's model made."""
    user_after_tool: bool = True
    """Whether a user message may follow a tool result directly."""


_IMAGES = ("image/",)
_ALL_MEDIA = ("image/", "application/pdf", "audio/")
_COMPLETION_CAP = "max_completion_tokens"

_openai = Preset(
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    url_variable="OPENAI_BASE_URL",
    media=_ALL_MEDIA,
    call_ids=r".{1,40}",
    cap_field=_COMPLETION_CAP,
)
_zhipu = Preset(
    "https://open.bigmodel.cn/api/paas/v4",
    ("ZHIPU_API_KEY",),
    media=_IMAGES,
    output="json_object",
    forced_tools="no",
    reasoning="thinking",
    echo_reasoning="field",
)
_dashscope = Preset(
    "https://dashscope.aliyuncs.com/compatible-mode/v1",
    ("DASHSCOPE_API_KEY",),
    media=_IMAGES,
    output="json_object",
    forced_tools="without_thinking",
    throttles_as_quota=True,
    reasoning="enable_thinking",
)

PRESETS: dict[str, Preset] = {
    "openai": _openai,
    "openai-responses": replace(_openai, dialect="responses", media=Preset().media),
    "openai-compatible": Preset(
        None, ("OPENAI_COMPATIBLE_API_KEY",), key_optional=True, media=_ALL_MEDIA
    ),
    "anthropic": Preset(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "anthropic",
        forced_tools="without_thinking",
    ),
    "deepseek": Preset(
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        media=_IMAGES,
        output="json_object",
        forced_tools="without_thinking",
        reasoning="thinking",
        echo_reasoning="field_always",
    ),
    "zhipu": _zhipu,
    "zai": replace(_zhipu, base_url="https://api.z.ai/api/paas/v4", key_variables=("ZAI_API_KEY",)),
    "zhipu-anthropic": Preset(
        "https://open.bigmodel.cn/api/anthropic",
        ("ZHIPU_API_KEY",),
        "anthropic",
        media=_IMAGES,
        output="prompt",
        reasoning="thinking",
    ),
    "minimax": Preset(
        "https://api.minimaxi.com/anthropic",
        ("MINIMAX_API_KEY",),
        "anthropic",
        media=_IMAGES,
        output="prompt",
        reasoning="thinking",
    ),
    "minimax-openai": Preset(
        "https://api.minimaxi.com/v1",
        ("MINIMAX_API_KEY",),
        body={"reasoning_split": True},
        media=_IMAGES,
        output="prompt",
        cap_field=_COMPLETION_CAP,
        echo_reasoning="field",
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        media=_ALL_MEDIA,
        throttles_as_quota=True,
        foreign_signature="skip_thought_signature_validator",
    ),
    "mistral": Preset(
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        call_ids=r"[A-Za-z0-9]{9}",
        stream_options=False,
        echo_reasoning="parts",
        user_after_tool=False,
    ),
    "ollama": Preset(
        "http://localhost:11434/v1", ("OLLAMA_API_KEY",), key_optional=True, media=_IMAGES
    ),
    "dashscope": _dashscope,
    "bailian": _dashscope,
    "dashscope-native": replace(
        _dashscope,
        base_url="https://dashscope.aliyuncs.com/api/v1",
        dialect="dashscope",
        media=("image/", "audio/", "video/"),
        stream_options=False,
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        media=_ALL_MEDIA,
        reasoning="object",
    ),
    "groq": Preset(
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        media=_IMAGES,
        cap_field=_COMPLETION_CAP,
        stream_options=False,
    ),
    "xai": Preset(
        "https://api.x.ai/v1", ("XAI_API_KEY",), media=_IMAGES, cap_field=_COMPLETION_CAP
    ),
    "cerebras": Preset(
        "https://api.cerebras.ai/v1",
        ("CEREBRAS_API_KEY",),
        media=_IMAGES,
        cap_field=_COMPLETION_CAP,
        stream_options=False,
    ),
    "moonshot": Preset(
        "https://api.moonshot.ai/v1",
        ("MOONSHOT_API_KEY",),
        media=_IMAGES,
        output="json_object",
        reasoning="thinking",
        echo_reasoning="field_always",
    ),
}
