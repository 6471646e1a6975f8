"""The manual's Weights & Biases example, offline and without a network."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.test_cluster import can_start_slurm
from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.skipif(not can_start_slurm(), reason="needs a network namespace")
def test_every_evaluation_reaches_an_offline_run():
    pytest.importorskip("wandb")
    page = (ROOT / "docs/guide/sweeps.md").read_text()
    (script,) = [b for b in re.findall(r"```python\n(.*?)```", page, re.S) if "wandb" in b]
    script = script.replace('sweep("entropy"', 'sweep(TOY, seeds="0-1"')
    Path("watch.py").write_text(f"from tests.toy import TOY\n{script}")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(Path.cwd())}
    command = ["unshare", "--net", "sh", "-c", 'ip link set lo up && "$0" watch.py', sys.executable]
    environment = {**os.environ, **offline, "PYTHONPATH": str(ROOT)}
    subprocess.run(command, env=environment, check=True, timeout=200)
    logs = [path.read_bytes() for path in Path("wandb").glob("offline-run-*/*.wandb")]
    assert len(logs) == 2 and all(log.count(b"train_loss") >= 2 for log in logs)
