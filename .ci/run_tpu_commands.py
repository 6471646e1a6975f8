"""Runs the manual's TPU commands as far as a CPU can: they install sgjax and train a tiny sweep.

Each starts in a new home, with a copy of the checkout and a `python3` that has only pip. uv takes
Python 3.13 from PATH, or else downloads it. gcloud is never run, and the sweep stays on this disk.
libtpu is left out, since a CPU never loads it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PAGE = CHECKOUT / "docs/guide/accelerators.md"
TINY = "--preset=smoke --entropy=2 --seeds=0 --steps=2 --evaluations=1 --num_verbs=4 --layers=1"
INHERITED_PYTHON = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV", "CONDA_PREFIX")


def tpu_commands(page: Path) -> list[str]:
    """Each as it is typed in the VM's home directory."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)
    commands = []
    for block in (block for block in blocks if "[tpu" in block):
        over_ssh = re.search(r"--command='(.*)'", block, re.S)
        commands.append(over_ssh[1].strip() if over_ssh else f"cd sgjax\n{block.strip()}")
    return commands


def for_a_cpu(command: str, out: Path) -> str:
    command = command.replace("--preset=paper", TINY).replace(" --distributed", "")
    command = command.replace(" --precision=bfloat16", "")
    command = re.sub(r"--out=gs://\S+", lambda _: f"--out={shlex.quote(str(out))}", command)
    if TINY not in command or re.search(r"gcloud|gs://|--distributed|--coordinator", command):
        sys.exit(f"This command cannot be made small and local:\n{command}")
    return command


def make_home(home: Path) -> None:
    shutil.rmtree(home, ignore_errors=True)
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file():
            (copy := home / "sgjax" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, copy)
    (home / "overrides.txt").write_text('libtpu; sys_platform == "never"\n')
    subprocess.run([sys.executable, "-m", "venv", home / "system"], check=True)


def environment(home: Path) -> dict[str, str]:
    return {
        # pip and uv keep their settings and downloads.
        "XDG_CONFIG_HOME": str(Path.home() / ".config"),
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        "JAX_COMPILATION_CACHE_DIR": str(home.parent / "compiled"),
        **{name: value for name, value in os.environ.items() if name not in INHERITED_PYTHON},
        "HOME": str(home),
        "PATH": f"{home}/system/bin{os.pathsep}{os.environ['PATH']}",
        "PYTHONPYCACHEPREFIX": str(home.parent / "bytecode"),
        "UV_OVERRIDE": str(home / "overrides.txt"),
        "UV_PYTHON_INSTALL_DIR": str(home.parent / "pythons"),
        "XLA_FLAGS": "--xla_backend_optimization_level=0",
        # Neither JAX nor Google's client may ask a metadata server where it is.
        "JAX_PLATFORMS": "cpu",
        "TPU_SKIP_MDS_QUERY": "1",
        "NO_GCE_CHECK": "true",
    }


def main(page: Path) -> None:
    commands = tpu_commands(page)
    if len(commands) != 2:
        sys.exit(f"{page} has {len(commands)} TPU commands, not one for a VM and one for a slice.")
    with tempfile.TemporaryDirectory() as scratch:
        # Both have the same paths, so the second reuses the bytecode and the finished run.
        home = Path(scratch, "home")
        out = Path(scratch, "sweep")
        for command in [for_a_cpu(command, out) for command in commands]:
            make_home(home)
            (out / "report.html").unlink(missing_ok=True)
            done = subprocess.run(["bash", "-ec", command], cwd=home, env=environment(home))
            if done.returncode or not (out / "report.html").exists():
                sys.exit(f"This command of {page.name} failed:\n{command}")
    print("Both TPU commands installed sgjax and wrote a report.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else PAGE)
