"""Finds a pretrained checkpoint's files, in a local folder or on the Hugging Face Hub."""

import contextlib
import contextvars
import functools
import hashlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from sgjax import files
from sgjax.errors import UsageError, shown

PREFIX = "hf:"
_WEIGHTS = "model*.safetensors"  # One file, or shards.
_CONFIG = "config.json"
_NEEDED = (_CONFIG, "tokenizer.json", _WEIGHTS)
_FILES = (*_NEEDED, "tokenizer_config.json", "generation_config.json", "chat_template.jinja")
_showing_progress = contextvars.ContextVar("showing_progress", default=True)


@contextlib.contextmanager
def progress_bars(showing: bool) -> Iterator[None]:
    """Shows or hides the progress bars of downloads."""
    before = _showing_progress.set(showing)
    try:
        yield
    finally:
        _showing_progress.reset(before)


def is_named(model: str) -> bool:
    return model.startswith(PREFIX)


def canonical(model: str, flag: str, hint: str) -> str:
    """Returns `hf:NAME` or `hf:FOLDER`, from either or from a bare folder."""
    if not is_named(model) and not Path(model).expanduser().is_dir():
        raise UsageError(f"--{flag}={shown(model)} is no folder. {hint}")
    return PREFIX + model.removeprefix(PREFIX)


def folder(model: str) -> Path:
    """Returns the folder of `hf:NAME` or `hf:FOLDER`. Only data is fetched, never code."""
    _folder(model, _NEEDED[:-1], _NEEDED[:-1])  # The small files first.
    return _folder(model, _FILES, _NEEDED)


def outline(model: str) -> Path:
    """Fetches config.json alone, to refuse a checkpoint before its weights download."""
    found = _folder(model, (_CONFIG,), (_CONFIG,))
    config = files.read_json(found / _CONFIG, "Restore it.", dict)
    if config.get("quantization_config") or config.get("quantization"):
        raise UsageError(f"{model} is quantised. Choose its full-precision original.")
    return found


def _folder(model: str, wanted: tuple[str, ...], needed: tuple[str, ...]) -> Path:
    for package in ("huggingface_hub", "safetensors", "tokenizers"):
        if importlib.util.find_spec(package) is None:
            raise UsageError(f'{model} needs {package}. Run: pip install "sgjax[hf]"')
    name = model.removeprefix(PREFIX)
    found = Path(name).expanduser()
    if not (name and found.is_dir()):
        found = _download(name, wanted)
    for file in needed:
        if not any(found.glob(file)):
            raise UsageError(
                f"{model} has no {file}. It needs {', '.join(_NEEDED)}: a GGUF file can only be "
                "served, and asked with --endpoint."
            )
    return found


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(_WEIGHTS))


def digest(model: str) -> str:
    paths = tuple(path for file in _FILES for path in sorted(folder(model).glob(file)))
    return _digest(paths, tuple((s.st_size, s.st_mtime_ns) for s in map(Path.stat, paths)))


@functools.cache
def _digest(paths: tuple[Path, ...], stamps: tuple) -> str:
    hashed = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashed.update(hashlib.file_digest(file, "sha256").digest())
    return "m" + hashed.hexdigest()[:15]


@functools.cache
def _download(name: str, wanted: tuple[str, ...]) -> Path:
    from huggingface_hub import errors, snapshot_download, utils

    hiding = not _showing_progress.get() and not utils.are_progress_bars_disabled()
    if hiding:
        utils.disable_progress_bars()
    try:
        return Path(snapshot_download(name, allow_patterns=list(wanted)))
    except errors.GatedRepoError as error:
        raise UsageError(
            f"{PREFIX}{name} is gated. Accept its terms on the Hugging Face Hub, and log in with "
            "`hf auth login` or set HF_TOKEN."
        ) from error
    # HTTPError is that of the Hub's client library, which differs between its versions.
    except (OSError, ValueError, errors.HTTPError) as error:
        raise UsageError(
            f"{PREFIX}{name} is no folder, and the Hugging Face Hub did not give it "
            f"({type(error).__name__}). Check the name and the connection. If it was downloaded "
            "before, set HF_HUB_OFFLINE=1."
        ) from error
    finally:
        if hiding:
            utils.enable_progress_bars()
