"""Turn Llama-architecture safetensors into an 8-bit GGUF file, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from runcast.errors import ConfigError

_Q8 = gguf.GGMLQuantizationType.Q8_0
_Q8_BLOCK = gguf.GGML_QUANT_SIZES[_Q8][0]


class Checkpoint:
    """A model folder. Its small files are checked at once, before any weights are needed."""

    SMALL_FILES = ("config.json", "tokenizer.json")

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config, self._tokenizer = (
            json.loads((folder / name).read_bytes()) for name in self.SMALL_FILES
        )
        self._rope = self._config.get("rope_parameters") or self._config
        if obstacle := self._obstacle():
            raise ConfigError(
                f"it cannot be converted, because {obstacle}. Name a GGUF build of it instead"
            )

    def _obstacle(self) -> str | None:
        config = self._config
        if config.get("model_type") != "llama":
            return f"its architecture is {config.get('model_type')}, not llama"
        for feature in ("rope_scaling", "quantization_config"):
            if config.get(feature):
                return f"it uses {feature}"
        if self._rope.get("rope_type", "default") != "default":
            return "it uses rope_scaling"
        steps = (self._tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
        if [step["type"] for step in steps] != ["Digits", "ByteLevel"]:
            return "its tokenizer is not of the SmolLM family"
        special = {token["content"]: token["id"] for token in self._tokenizer["added_tokens"]}
        if special.get("<|im_end|>", -1) != config.get("eos_token_id"):
            return "it is not a ChatML chat model"
        return None

    def write_gguf(self, target: Path) -> None:
        writer = gguf.GGUFWriter(target, "llama")
        self._add_sizes(writer)
        self._add_tokenizer(writer)
        self._add_tensors(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def _add_sizes(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(self._rope["rope_theta"])

    def _add_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        model, size = self._tokenizer["model"], self._config["vocab_size"]
        tokens = [f"[PAD{index}]" for index in range(size)]
        types = [gguf.TokenType.UNUSED] * size
        for text, index in model["vocab"].items():
            tokens[index], types[index] = text, gguf.TokenType.NORMAL
        for token in self._tokenizer["added_tokens"]:
            kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
            tokens[token["id"]], types[token["id"]] = token["content"], kind
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_types(types)
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
        writer.add_bos_token_id(self._config["bos_token_id"])
        writer.add_eos_token_id(self._config["eos_token_id"])
        writer.add_add_bos_token(False)

    def _add_tensors(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for name, values in _read_tensors(self._folder):
            gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if gguf_name is None:
                raise ConfigError(f"its tensor {name} has no place in a llama model")
            if ".q_proj." in name:
                values = _interleave(values, config["num_attention_heads"])
            elif ".k_proj." in name:
                values = _interleave(values, config["num_key_value_heads"])
            if values.ndim == 1 or values.shape[-1] % _Q8_BLOCK:
                writer.add_tensor(gguf_name, values)
            else:
                writer.add_tensor(gguf_name, gguf.quantize(values, _Q8), raw_dtype=_Q8)


def _read_tensors(folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each tensor as float32. The safetensors package cannot give BF16 to numpy."""
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] not in ("BF16", "F16", "F32"):
                raise ConfigError(f"its tensor {name} is {entry['dtype']}, not BF16, F16 or F32")
            first, last = entry["data_offsets"]
            raw = np.array(data[start + first : start + last])
            values = gguf.dequantize(raw, gguf.GGMLQuantizationType[entry["dtype"]])
            yield name, values.reshape(entry["shape"])


def _interleave(values: NDArray[Any], heads: int) -> NDArray[Any]:
    """Within a head, Hugging Face keeps two rotary halves and llama.cpp keeps pairs."""
    return values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
