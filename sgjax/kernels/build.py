"""Compiles the native kernels on first use, with the machine's compiler, and loads them."""

import contextlib
import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

from sgjax.kernels.dispatch import TARGET

SOURCES = Path(__file__).with_name("native")
# The code has its own vectors, and GCC 12's vectoriser miscompiles some loops over their lanes.
FLAGS = ("-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-tree-vectorize")

_loaded: list[ctypes.CDLL] = []


class BuildError(Exception):
    """Its text completes the sentence "The native kernels cannot be built, as ..."."""


def compiler() -> list[str]:
    """CXX, for this processor unless it names one. On Arm, NEON needs no flag."""
    command = shlex.split(os.environ.get("CXX") or "c++")
    named = any(word.startswith("-march") for word in command)
    if platform.machine() == "x86_64" and not named:
        command.append("-march=native")
    return command


def build(cache: Path) -> Path:
    """Returns the library's path. Its name covers the processor, so machines can share a cache."""
    command = [*compiler(), *FLAGS, "-fPIC"]
    headers = Path(jax.ffi.include_dir())
    # The predefined macros name the compiler's version and every instruction set that it may use.
    digest = hashlib.sha256(
        repr(command).encode() + _run([*command, "-xc++", "-dM", "-E", os.devnull])
    )
    for path in (headers / "xla/ffi/api/c_api.h", *sorted(SOURCES.glob("*.[ch]*"))):
        digest.update(path.read_bytes())
    stem = f"kernels-{digest.hexdigest()[:20]}"
    for library in cache.glob(f"{stem}-*.so"):
        if library.name == _name_of(library, stem):
            return library
    cache.mkdir(parents=True, exist_ok=True)
    # Processes that start at once each build their own, and a rename is all or nothing.
    with tempfile.TemporaryDirectory(dir=cache, prefix=".") as scratch:
        sources = sorted(SOURCES.glob("*.cc"))
        built = link([*command, f"-I{headers}"], sources, Path(scratch), "-shared")
        return built.replace(cache / _name_of(built, stem))


def _name_of(library: Path, stem: str) -> str:
    """It ends in a checksum, since loading a library that was cut short kills the process."""
    return f"{stem}-{hashlib.sha256(library.read_bytes()).hexdigest()[:12]}.so"


def link(command: Sequence[str], sources: Sequence[Path], folder: Path, *flags: str) -> Path:
    """Compiles the sources side by side, and links them into one file in the folder."""
    objects = [str(folder / f"{source.stem}.o") for source in sources]
    with ThreadPoolExecutor() as threads:
        jobs = ([*command, "-c", str(s), "-o", o] for s, o in zip(sources, objects, strict=True))
        list(threads.map(_run, jobs))
    _run([*command, *flags, *objects, "-o", str(folder / "linked")])
    return folder / "linked"


def _run(command: Sequence[str]) -> bytes:
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise BuildError(f"there is no C++ compiler {command[0]}") from None
    except subprocess.CalledProcessError as error:
        lines = error.stderr.decode(errors="replace").splitlines() or ["no reason given"]
        first = next((line for line in lines if "error" in line), lines[0])
        raise BuildError(f"{command[0]} fails ({first.strip()})") from None


def load(cache: Path | None) -> None:
    """Registers the kernels with XLA, once in a process. Raises BuildError."""
    if _loaded:
        return
    library = None
    if cache:
        # The cache may be read-only, be full, or not be allowed to hold programs. If the compiler
        # is at fault, it fails again below.
        with contextlib.suppress(OSError, BuildError):
            library = ctypes.CDLL(str(build(cache)))
    if library is None:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                library = ctypes.CDLL(str(build(Path(scratch))))
        except OSError as error:
            raise BuildError(f"their library cannot be used ({error})") from None
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library.sgjax_call), platform="cpu")
    _loaded.append(library)
