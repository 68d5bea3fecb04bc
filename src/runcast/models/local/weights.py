"""Fetch a Hugging Face repository's weights once, as one GGUF file."""

import re
import shutil
import sys
from pathlib import Path

from filelock import FileLock
from huggingface_hub import HfApi, cached_assets_path, hf_hub_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile

from runcast.errors import ConfigError
from runcast.models.local.convert import Checkpoint

DOWNLOADED = "downloaded.gguf"
CONVERTED = "converted.gguf"
_PREFERRED = ("q4_k_m", "q8_0")
_NOT_A_WHOLE_MODEL = re.compile(r"mmproj|imatrix|-\d+-of-\d+\.gguf")


def fetch(repository: str) -> Path:
    """The finished file appears by one rename, so if it exists it is whole."""
    owner, _, name = repository.partition("/")
    folder = cached_assets_path("runcast", owner, name)
    with FileLock(folder / "lock"):
        for finished in (folder / DOWNLOADED, folder / CONVERTED):
            if finished.exists():
                return finished
        work = folder / "partial"
        try:
            built = _build(repository, work)
        except (GatedRepoError, RepositoryNotFoundError):
            raise ConfigError(
                "Hugging Face has no such repository, or it needs a login (set HF_TOKEN)"
            ) from None
        finished = built.replace(folder / built.name)
        shutil.rmtree(work)
        return finished


def _build(repository: str, work: Path) -> Path:
    entries = HfApi().list_repo_tree(repository)
    sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}

    def download(names: list[str]) -> None:
        for name in names:
            hf_hub_download(repository, name, local_dir=work)

    def download_weights(names: list[str]) -> None:
        megabytes = sum(sizes[name] for name in names) / 1e6
        _say(f"Downloading {repository} ({megabytes:,.0f} MB), once, to {work.parent}")
        download(names)

    if chosen := _choose_gguf(sizes):
        download_weights([chosen])
        return (work / chosen).replace(work / DOWNLOADED)

    shards = [name for name in sizes if re.fullmatch(r"model[\w-]*\.safetensors", name)]
    if not shards or not sizes.keys() >= set(Checkpoint.SMALL_FILES):
        raise ConfigError(
            "the repository has neither a single-file GGUF model "
            "nor safetensors with config.json and tokenizer.json"
        )
    download(list(Checkpoint.SMALL_FILES))
    checkpoint = Checkpoint(work)
    download_weights(shards)
    _say(f"Converting {repository} to GGUF")
    checkpoint.write_gguf(work / CONVERTED)
    return work / CONVERTED


def _choose_gguf(sizes: dict[str, int]) -> str | None:
    names = [n for n in sizes if n.endswith(".gguf") and not _NOT_A_WHOLE_MODEL.search(n)]
    names.sort(key=sizes.__getitem__)
    preferred = [name for mark in _PREFERRED for name in names if mark in name.lower()]
    return next(iter(preferred + names), None)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
