"""Starts a SLURM of one node, and trains a sweep on it into `out`, through a kill and a requeue.

Run it as root, in a network namespace of its own, so that the daemons listen nowhere else.
"""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.helpers import finish, start, wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthInfo=socket={home}/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
JobRequeue=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=default-one Nodes={host} Default=YES State=DOWN
PartitionName=chosen Nodes={host}
"""
SWEEP = ("tests.toy", "--seeds=0-1", "--features=2,3", "--steps=3200", "--out=out")
CLUSTER = ("--cluster=slurm", "--jobs=2", "--partition=chosen", "--time=0:30:00")
SBATCH = "--sbatch=--account=lab --mem=1500M --comment='one, two'"
# A user's defaults, and what a shell inside another job has. None may reach these jobs.
VARIABLES = {
    "SBATCH_JOB_NAME": "mine",
    "SBATCH_PARTITION": "default-one",
    "SBATCH_TIMELIMIT": "5",
    "SBATCH_MEM_PER_NODE": "100",
    "SQUEUE_STATES": "SUSPENDED",
    "SLURM_CPUS_PER_TASK": "8",
    "SRUN_CPUS_PER_TASK": "8",
}


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def start_slurm(home):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "This is no empty namespace."
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # Or else getaddrinfo fails.
    home.chmod(0o755)
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "munge.key").chmod(0o600)
    host = socket.gethostname().partition(".")[0]
    (home / "slurm.conf").write_text(CONFIGURATION.format(host=host, home=home))
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    paths = (f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "log", "seed"))
    for daemon in (["munged", "--force", f"--socket={home}/munge.socket", *paths], "slurmctld"):
        subprocess.run(daemon, check=True)
    subprocess.run("slurmd", check=True)
    deadline = time.monotonic() + 60
    while "idle" not in run("sinfo", "--noheader", "--format=%T"):
        assert time.monotonic() < deadline, (home / "slurmd.log").read_text()
        time.sleep(0.2)


def checkpointed(out):
    """The ids of the runs that have a checkpoint."""
    found = set()
    with contextlib.suppress(FileNotFoundError):  # An old checkpoint went while we looked.
        for path in Path(out).glob("checkpoints/state/*/wave.json"):
            found.update(json.loads(path.read_text())["run_ids"])
    return found


def assert_same_results(one, other):
    for table in ("results.csv", "curves.csv"):
        assert Path(one, table).read_text() == Path(other, table).read_text()


def main():
    submitter = start(*SWEEP, *CLUSTER, SBATCH, "--checkpoint_every=0", devices=None, **VARIABLES)
    wait_for(lambda: len(checkpointed("out")) == 2, submitter)
    killed, requeued = sorted(run("squeue", "--array", "--noheader", "--format=%i").split())
    granted = run("squeue", "--noheader", "--format=%P|%l|%a|%m|%k", f"--job={killed}")
    assert granted.strip() == "chosen|30:00|lab|1500M|one, two", granted
    run("scancel", "--signal=KILL", "--full", killed)
    run("scancel", "--signal=USR2", requeued)  # As SLURM does before the time limit.
    errors = submitter.communicate(timeout=300)[1]
    assert submitter.returncode == 1 and "1 of the jobs ended early, and 2 runs" in errors, errors
    (log,) = Path("out/jobs").glob(f"*/{requeued}_0_log.out")
    assert "Stopped and saved at step" in log.read_text() and "Requeued job" in log.read_text()
    assert "2 finished, 2 to go" in finish(start(*SWEEP, *CLUSTER, "--cpus=2", devices=None))[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        start_slurm(Path(scratch))
        main()
