"""Finds a pretrained checkpoint's files, in a local folder or on the Hugging Face Hub."""

import functools
import hashlib
import importlib.util
from pathlib import Path

from sgjax.errors import UsageError

PREFIX = "hf:"
FILES = ("config.json", "tokenizer.json", "model.safetensors")


def is_named(model: str) -> bool:
    return model.startswith(PREFIX)


def folder(model: str) -> Path:
    """The folder of `hf:NAME` or `hf:FOLDER`. It holds data alone: no code of its runs."""
    for package in ("huggingface_hub", "safetensors", "tokenizers"):
        if importlib.util.find_spec(package) is None:
            raise UsageError(f'--model={model} needs {package}. Run: pip install "sgjax[hf]"')
    name = model.removeprefix(PREFIX)
    found = Path(name).expanduser()
    if not (name and found.is_dir()):
        found = _download(name)
    for file in FILES:
        if not (found / file).is_file():
            raise UsageError(f"--model={model} has no {file}. It needs {', '.join(FILES)}.")
    return found


def digest(model: str) -> str:
    paths = tuple(folder(model) / file for file in FILES)
    return _digest(paths, tuple((s.st_size, s.st_mtime_ns) for s in map(Path.stat, paths)))


@functools.cache
def _digest(paths: tuple[Path, ...], stamps: tuple) -> str:
    hashed = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashed.update(hashlib.file_digest(file, "sha256").digest())
    return "m" + hashed.hexdigest()[:15]


@functools.cache
def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(FILES)))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"--model={PREFIX}{name} is no folder, and the Hugging Face Hub did not give it "
            f"({type(error).__name__}). Check the name and the connection."
        ) from error
