"""A real Slurm, and two hosts, on one machine. Both live in namespaces, which needs root."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import ROOT, hpcwl, lognormal, stored, write_deck

from hpcwl import load
from hpcwl.pipeline.folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid(), reason="needs root")]
TOOLS = Path(sys.executable).parent
SECTIONS = {
    "maps": {"nside": 64},
    "suites": {"main": lognormal(9, 8, S8={"uniform": [0.6, 0.9]})},
    "statistics": {"moments": {}, "wph": {}, "scattering": {}},
    "observation": {"suite": "main"},
    "analyses": {"a": {"walkers": 16, "max_epochs": 10, "statistics": ["moments.second"]}},
    "validation": {"skip": ["nulls"]},
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    deck = write_deck(folder, **SECTIONS)
    hpcwl("run", deck, "-o", folder / "run", ranks=2)
    return deck, folder / "run"


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_host(stack, name):
    """The process id and the command prefix of a host with only its own loopback and memory."""
    mounts = "mount -t tmpfs none /dev/shm; mount -t sysfs none /sys"  # MPI finds networks there.
    script = f"hostname {name}; ip link set lo up; {mounts}; echo; exec cat"
    apart = "unshare", "--net", "--uts", "--ipc", "--mount", "sh", "-ec", script
    holder = stack.enter_context(
        subprocess.Popen(apart, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    holder.stdout.readline()
    return holder.pid, [
        "nsenter",
        f"--target={holder.pid}",
        "--net",
        "--uts",
        "--ipc",
        "--mount",
        "--wd",
    ]


@pytest.fixture
def slurm(tmp_path):
    """Runs a command beside a one-node Slurm."""
    if not shutil.which("slurmctld"):
        pytest.skip("needs slurmctld, slurmd, slurm-client and munge")
    socket, key = tmp_path / "munge.socket", tmp_path / "munge.key"
    settings = {
        "ClusterName": "checks",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={socket},cred_expire=10",  # A requeued job waits for that expiry.
        "StateSaveLocation": tmp_path / "state",
        "SlurmdSpoolDir": tmp_path / "spool",
        "SlurmctldPidFile": tmp_path / "controller.pid",
        "SlurmdPidFile": tmp_path / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=2",
        "MpiDefault": "pmi2",
        "MailProg": "/bin/true",
        "NodeName": "localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000",
        "PartitionName": "all Nodes=ALL Default=YES State=UP",
    }
    (tmp_path / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    environment = os.environ | {
        "SLURM_CONF": str(tmp_path / "slurm.conf"),
        "PATH": f"{TOOLS}:{os.environ['PATH']}",
    }
    with ExitStack() as stack:
        _, inside = new_host(stack, "localhost")
        call(*inside, "ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # Or no name resolves.
        call("mungekey", "--create", "--keyfile", key)
        files = [f"--{name}-file={tmp_path}/munge.{name}" for name in ("key", "pid", "seed")]
        log = stack.enter_context((tmp_path / "daemons.log").open("w"))
        for daemon in (
            ["munged", "-Ff", f"--socket={socket}", *files],
            ["slurmctld", "-D"],
            ["slurmd", "-D", "-N", "localhost"],
        ):
            running = stack.enter_context(
                subprocess.Popen([*inside, *daemon], env=environment, stdout=log, stderr=log)
            )
            stack.callback(running.terminate)
            time.sleep(2)

        def run(*arguments, **variables):
            return call(
                *inside, "env", "--chdir", tmp_path, *arguments, env=environment | variables
            )

        stack.callback(run, "scancel", "--user=root")
        yield run


def until_all_end(slurm):
    deadline = time.monotonic() + 900
    while slurm("squeue", "--noheader"):
        assert time.monotonic() < deadline
        time.sleep(1)


def test_the_generic_script_requeues_itself_on_its_signal_until_done(slurm, reference, tmp_path):
    # Slurm looks at its clock twice a minute, so the warning comes 10 to 40 s into each run.
    limits = "--ntasks=2", "--time=2", "--signal=USR1@80"
    more = "--set", "suites.main.skies=90"
    slurm("sbatch", *limits, ROOT / "jobs/slurm.sh", reference[0], "-o", "run", *more)
    until_all_end(slurm)
    print(
        said := (tmp_path / "slurm-1.out").read_text(), job := slurm("scontrol", "show", "job", "1")
    )
    stops = said.count("Stopped on request")
    assert stops >= 1
    assert {"JobState=COMPLETED", f"Restarts={stops}", "ExitCode=0:0"} <= set(job.split())
    assert stored(tmp_path / "run")[:72].tobytes() == stored(reference[1]).tobytes()
    assert (tmp_path / "run/report.html").exists()


def test_the_two_step_and_scaling_jobs_run_and_a_wrong_launcher_is_refused(
    slurm, reference, tmp_path
):
    steps = {"CPU_JOB": "--ntasks=3", "GPU_JOB": "--ntasks=1 --cpus-per-task=2"}
    slurm(ROOT / "jobs/two_step.sh", reference[0], "-o", "run", **steps)
    until_all_end(slurm)
    runs = RunFolder(tmp_path / "run").read("history")["runs"]
    assert [(run["ranks"], list(run["seconds"])[-1]) for run in runs] == [
        (3, "observe"),
        (1, "report"),
    ]
    assert load(tmp_path / "run").summary == load(reference[1]).summary
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    slurm("sbatch", "--ntasks=2", ROOT / "jobs/scaling.sh", reference[0])
    slurm(
        "sbatch",
        "--ntasks=2",
        ROOT / "jobs/slurm.sh",
        reference[0],
        "-o",
        "none",
        SLURM_MPI_TYPE="none",
    )
    until_all_end(slurm)
    assert len((tmp_path / "runs/scaling/scaling.csv").read_text().splitlines()) == 5
    assert "MPI sees only one" in (tmp_path / "slurm-4.out").read_text()
    assert not (tmp_path / "none").exists()


def test_the_pbs_script_submits_itself_again_until_done(reference, tmp_path):
    """Against a stand-in for qsub, which runs the job at once."""
    (tmp_path / "qsub").write_text(
        '#!/bin/sh\necho submitted; env $(echo "$2" | tr , " ") bash "$3"\n'
    )
    (tmp_path / "qsub").chmod(0o755)
    variables = {
        "PBS_O_WORKDIR": tmp_path,
        "DECK": reference[0],
        "WALL_TIME": "0:00:15",
        "HPCWL_JOBS": ROOT / "jobs",
    }
    variables["PATH"] = f"{tmp_path}:{TOOLS}:{os.environ['PATH']}"
    environment = os.environ | {key: str(value) for key, value in variables.items()}
    done = subprocess.run(
        ["bash", ROOT / "jobs/pbs.sh"], env=environment, capture_output=True, text=True
    )
    assert done.stdout.count("submitted") == done.stdout.count("Stopped on request") >= 1
    assert load(tmp_path / "runs/input").summary == load(reference[1]).summary


def test_two_hosts_that_share_no_memory_give_the_same_result(reference, tmp_path):
    with ExitStack() as stack:
        hosts = {f"10.77.0.{n}": new_host(stack, f"host{n}") for n in (1, 2)}
        (_, first), (other, _) = hosts.values()
        call(
            *first,
            "ip",
            "link",
            "add",
            "wire",
            "type",
            "veth",
            "peer",
            "name",
            "wire",
            "netns",
            other,
        )
        cases = []
        for address, (_, inside) in hosts.items():
            call(*inside, "ip", "address", "add", f"{address}/24", "dev", "wire")
            call(*inside, "ip", "link", "set", "wire", "up")
            cases.append(f'{address}) shift; exec {" ".join(inside)} sh -c "$*";;')
        time.sleep(2)  # A new link is reported as running only after a second.
        (remote := tmp_path / "remote").write_text(
            f"#!/bin/sh\ncase $1 in {' '.join(cases)} esac\n"
        )
        remote.chmod(0o755)
        launch = TOOLS / "mpiexec", "-launcher", "rsh", "-launcher-exec", remote, "-iface", "wire"
        layout = "-hosts", ",".join(hosts), "-ppn", 2, "-n", 4
        said = call(
            *first,
            *launch,
            *layout,
            TOOLS / "hpcwl",
            "run",
            reference[0],
            "-o",
            tmp_path / "run",
            timeout=600,
        )
    assert "ranks: 4, nodes: 2" in said
    assert stored(tmp_path / "run").tobytes() == stored(reference[1]).tobytes()
    assert load(tmp_path / "run").summary == load(reference[1]).summary
