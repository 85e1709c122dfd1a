"""Real processes, stopped by real signals."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from streams import assert_same_state

from unswayed import storage
from unswayed.cli import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

RUN = ["run", "biased-mnist", "--method", "lwp", "--scale", "smoke", "--set", "method.buffer=20"]
LAUNCH = """
import sys, unswayed.cli, unswayed.training.loop as loop
loop.SECONDS_BETWEEN_CHECKPOINTS = float(sys.argv[1])
sys.exit(unswayed.cli.main(sys.argv[2:]))
"""


def start(out, until_task, seconds_between_checkpoints):
    command = [sys.executable, "-c", LAUNCH, str(seconds_between_checkpoints), *RUN, "--out", out]
    return reaching(subprocess.Popen(command, stderr=subprocess.PIPE, text=True), out, until_task)


def reaching(process, out, until_task):
    """`process`, once it has logged the end of the task `until_task`."""
    log = out / "log.jsonl"
    while not (log.exists() and f'"evaluation", "task": {until_task},' in log.read_text()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return process


def test_any_sequence_of_stops_ends_with_the_weights_of_an_unbroken_run(tmp_path, capsys):
    broken, checkpoint = tmp_path / "broken", "checkpoint.safetensors"

    for task, stop in ((1, signal.SIGINT), (3, signal.SIGTERM)):
        process = start(broken, task, seconds_between_checkpoints=1e9)
        process.send_signal(stop)
        _, messages = process.communicate()
        assert process.returncode == 128 + stop
        assert messages.endswith("Run the same command to resume.\n")
        assert "\x1b" not in messages
        assert storage.read_tensors(broken / checkpoint)[1]["task"] >= task - 1

    process = start(broken, 6, seconds_between_checkpoints=0)  # so that the kill may hit a write
    process.send_signal(signal.SIGSTOP)
    assert main([*RUN, "--out", str(broken)]) == 2
    assert "Another process is writing" in capsys.readouterr().err
    process.kill()
    process.communicate()
    assert not (broken / "results.json").exists()

    for folder in (broken, tmp_path / "unbroken"):
        assert main([*RUN, "--out", str(folder)]) == 0
    assert capsys.readouterr().err.count("Resuming") == 1
    (ours, place), (theirs, their_place) = (
        storage.read_tensors(tmp_path / name / checkpoint) for name in ("broken", "unbroken")
    )
    assert_same_state(ours, theirs)
    assert place["scores"] == their_place["scores"]


TWO = ["run", "biased-mnist", "--method", "derpp", "--scale", "smoke", "--device", "cpu"]


def torchrun(out):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--standalone", "--local-addr", "127.0.0.1", "--no-python", sys.executable]
    command = [*launcher, "-c", LAUNCH, "0", *TWO, "--out", out]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=environment, **pipes)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the processes in /proc")
def test_a_killed_rank_resumes_to_the_weights_of_an_unbroken_run(tmp_path):
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    process = reaching(torchrun(broken), broken, 3)
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            child = f"\nPPid:\t{process.pid}\n" in status.read_text()
            if child and b"RANK=1" in status.with_name("environ").read_bytes().split(b"\0"):
                os.kill(int(status.parent.name), signal.SIGKILL)
    process.communicate()
    assert process.returncode
    assert not (broken / "results.json").exists()

    shown, messages = torchrun(broken).communicate()
    assert (messages.count("Resuming"), shown.count("report.html")) == (1, 1)

    command = [sys.executable, "-c", LAUNCH, "1e9", *TWO, "--devices", "2", "--out", unbroken]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=one_thread)
    reaching(process, unbroken, 2).terminate()
    assert process.communicate()[1].endswith("Run the same command to resume.\n")
    subprocess.run(command, check=True, env=one_thread)

    ours, theirs = (storage.read_tensors(f / "checkpoint.safetensors") for f in (broken, unbroken))
    assert_same_state(ours[0], theirs[0])
    assert ours[1]["scores"] == theirs[1]["scores"]
    assert storage.read_json(broken / "results.json")["hardware"]["processes"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--devices", "0"], "Give 1 or more"),
        (["--devices", "2", "--set", "training.batch_size=15"], "a multiple of 2"),
    ],
)
def test_mistakes_about_devices_leave_nothing_behind(options, message, tmp_path, capsys):
    assert main([*TWO, *options, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
