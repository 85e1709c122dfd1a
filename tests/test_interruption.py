"""Real processes, stopped by real signals."""

import signal
import subprocess
import sys
import time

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
    """A process that has logged the end of the task `until_task`."""
    command = [sys.executable, "-c", LAUNCH, str(seconds_between_checkpoints), *RUN, "--out", out]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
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
