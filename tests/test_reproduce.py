import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from filelock import FileLock

from unswayed import UnswayedError, storage
from unswayed.cli import main
from unswayed.experiment.reproduce import estimate, index
from unswayed.experiment.reproduce.plan import Plan
from unswayed.experiment.reproduce.results import fill
from unswayed.experiment.reproduce.table import Table
from unswayed.report.sheets.files import write_sheet

SMOKE = ["--scale", "smoke", "--seeds", "1", "--device", "cpu"]
PAINTINGS = {"paintings": Path("/paintings")}


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """Plans a table without reading any data set."""

    def make(table, scale="paper", seeds=1, data=PAINTINGS, overrides=None, images="images"):
        monkeypatch.setattr(Plan, "_fingerprint", lambda *_: images)
        table = Table.load(table) if isinstance(table, str) else table
        return Plan(table, scale, seeds, data, overrides or {}, tmp_path)

    return make


def finish(job, **metrics):
    settings = job.settings.to_json()
    storage.write_json(job.folder / "config.json", {"settings": settings, "data": "images"})
    record = settings.pop("run") | {
        "settings": settings,
        "metrics": metrics,
        "seconds": 90,
        "tasks": 2,
        "tasks_learned": 2,
        "curves": [{"task": task, "unbiased_accuracy": 50} for task in (1, 2)],
        "classifier": "cosine",
        "hardware": {"name": "Abacus", "precision": "float32"},
        "notes": [],
        "details": {"corruptions": {"source": "generated"}},
    }
    storage.write_json(job.folder / "results.json", record)


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def by_row(made):
    return {entry.row.label: entry.jobs[0] for entry in made.entries}


def test_every_results_table_and_figure_is_there():
    lwp = [1, 2, 3, *range(6, 13), "figure-2a", "figure-2b", "figure-3", "figure-9"]
    shape_texture = [*range(1, 8), "figure-2", "figure-3"]
    expected = [f"lwp-{n}" for n in lwp] + [f"shape-texture-{n}" for n in shape_texture]
    assert index.names() == [*expected, "unswayed-1", "unswayed-2"]


@pytest.mark.parametrize("name", index.names())
def test_every_cell_resolves_to_a_run_of_its_own(name, planned):
    table = Table.load(name)
    for scale in ("smoke", "small", "paper"):
        made = planned(table, scale)
        assert len(made.jobs) == len(table.rows) * len(table.blocks)
    if name.startswith("shape-texture"):
        for stand_in in ("cifar100", "pacs"):
            assert all(entry.jobs for entry in planned(table.on(stand_in)).entries)
    assert fill(made).grids
    for block in table.blocks:
        labels = [] if table.chart else [row.label for row in table.rows]
        if name == "unswayed-1":  # the paper has neither PACS nor the other two methods
            labels = [] if block.benchmark == "biased-pacs" else ["Base", "LwP"]
        assert list(block.published) == labels
        assert all(len(values) == len(block.metrics) for values in block.published.values())


@pytest.mark.parametrize("name", [name for name in index.names() if "figure" not in name])
def test_published_figures_are_those_of_the_paper(name, shared):
    paper = "learning-without-prejudices" if "shape" not in name else "shape-texture"
    text = shared(f"papers/{paper}.txt").read_text("utf-8")
    printed = re.sub(r" ?\(?(±|\\pm) ?", " ± ", text)
    for block in Table.load(name).blocks:
        for value in filter(None, (v for row in block.published.values() for v in row)):
            assert re.search(rf"[\t>]{re.escape(value)}(?![\d.]| ±)", printed), value


def test_a_run_that_tables_share_has_one_folder_and_one_published_figure(planned):
    published = {}
    for name in index.names():
        for entry in planned(name).entries:
            values = entry.block.published.get(entry.row.label, [])
            for metric, value in zip(entry.block.metrics, values, strict=False):
                figures = published.setdefault((entry.jobs[0].folder, metric), [])
                figures.append(value.partition(" ")[0])
    assert all(len(set(figures)) == 1 for figures in published.values())
    # LwP on Biased MNIST is in Tables 1, 2, 3, 6, 8 and 11, on CIFAR-10 in 1 and 7 to 11, and
    # both are in unswayed-1.
    for figures in (["91.57"] * 7, ["31.18"] * 7, ["79.16"] * 5):
        assert figures in published.values()


def test_a_finished_run_counts_only_for_its_own_images(planned):
    finish(planned("lwp-2").jobs[0])
    assert len(planned("lwp-2").pending) == 2
    assert len(planned("lwp-2", images="others").pending) == 3
    without_data = planned("lwp-2", images=UnswayedError("No data."))
    assert list(without_data.failures().values()) == ["SSL, SSL + GAN on biased-mnist"]


def test_overrides_spare_what_a_row_fixes_or_lacks(planned):
    overrides = {"debiasing": {"gamma": 0.5}, "training": {"epochs": 2}}
    jobs = by_row(planned("shape-texture-figure-2", overrides=overrides))
    assert jobs["Standard"].settings.debiasing is None
    assert jobs["B4: no self-distillation"].settings.debiasing.gamma == 0
    assert jobs["Shape-texture"].settings.debiasing.gamma == 0.5
    assert {job.settings.training.epochs for job in jobs.values()} == {2}


def test_extra_folders_reach_only_the_runs_that_use_them(planned):
    made = planned("shape-texture-1", data={"imagenet-c": Path("/c"), "imagenet-r": Path("/r")})
    found = {j.settings.benchmark_name: j.settings.benchmark.corruptions for j in made.jobs}
    assert found == {"imagenet100": Path("/c"), "imagenet1000": Path("/c"), "cifar100": None}
    table = Table.load("shape-texture-figure-2").on("pacs")
    for data in ({}, {"pacs": Path("/pacs"), "paintings": Path("/pacs/art_painting")}):
        assert list(planned(table, data=data).failures().values()) == ["B2: paintings on pacs"]


def test_only_narrows_each_kind_on_its_own():
    table = Table.load("shape-texture-5").only(["cifar100", "steps=10", "afc", "ccil"])
    assert [row.label for row in table.rows] == ["CCIL", "AFC"]
    assert [block.published["AFC"] for block in table.blocks] == [["64.98 ± 0.87", "", ""]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lwp1"], "Did you mean 'lwp-1'"),
        (["lwp-2", "--seeds", "0"], "at least 1"),
        (["lwp-2", "--data", "folder"], "NAME=FOLDER"),
        (["lwp-2", "--data", "mnist=folder"], "biased-mnist"),
        (["lwp-2", "--only", "cifar100"], "no part of lwp-2"),
        (["lwp-2", "--benchmark", "cifar100"], "does not use"),
        (["shape-texture-2", "--benchmark", "biased-mnist"], "class-incremental"),
        (["lwp-12", "--set", "method.buffer=5"], "the table fixes it"),
        (["lwp-2", "--set", "training.epochs=0"], "training.epochs cannot be 0"),
    ],
)
def test_mistakes_stop_everything(arguments, message, tmp_path, capsys):
    assert main(["reproduce", *SMOKE, "--runs", str(tmp_path), *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_missing_data_set_is_named_once(tmp_path, capsys):
    assert main(["reproduce", "shape-texture-4", *SMOKE, "--runs", str(tmp_path)]) == 1
    assert capsys.readouterr().err.count("--data imagenet100=FOLDER") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["tables"]


def test_every_format_gives_the_scores_and_how_they_differ(planned, tmp_path):
    made = planned(Table.load("shape-texture-2").on("cifar100"), "small", seeds=3)
    for job, value in zip(made.entries[1].jobs, (60, 62, 67), strict=True):
        finish(job, average_accuracy=value)
    finish(made.entries[0].jobs[0], average_accuracy=50)
    write_sheet(fill(made), tmp_path / "t")
    facts = ["79.16", "scale small", "paper's on imagenet100", "generated", "Abacus", "cosine"]
    for suffix in ("html", "md", "tex", "csv"):
        text = (tmp_path / f"t.{suffix}").read_text("utf-8")
        text = text.replace("&#39;", "'").replace(r"$\pm$", "±")
        shown = ["63.0,3.6056,3"] if suffix == "csv" else ["63.00 ± 3.61", "50.00 (1 of 3 seeds)"]
        assert [fact for fact in facts + shown if fact not in text] == []


def test_the_published_protocol_carries_no_caveat(planned):
    assert fill(planned("lwp-2")).grids[0].caveat == ""
    changed = planned("lwp-2", overrides={"training": {"epochs": 2}})
    assert fill(changed).grids[0].caveat == "† Not comparable. Ours have training.epochs = 2."


def test_text_stays_text(planned, tmp_path):
    table = Table.load("lwp-2")
    label = r"=1+1 <b>|*a_b* 5% & \x"
    table = table.model_copy(update={"rows": [table.rows[0].model_copy(update={"label": label})]})
    write_sheet(fill(planned(table)), tmp_path / "t")
    texts, parser = [], HTMLParser()
    parser.handle_data = texts.append
    parser.feed((tmp_path / "t.html").read_text("utf-8"))
    assert label in texts
    assert read_csv(tmp_path / "t.csv")[0]["row"] == f"'{label}"
    assert r"| =1+1 \<b\>\|\*a\_b\* 5% \& \\x |" in (tmp_path / "t.md").read_text("utf-8")
    latex = r"=1+1 \textless{}b\textgreater{}\textbar{}{*}a\_b{*} 5\% \& \textbackslash{}x &"
    assert latex in (tmp_path / "t.tex").read_text("utf-8")


@pytest.mark.parametrize(("name", "count"), [("2a", 1), ("2b", 1), ("3", 2)])
def test_figures_show_ours_alone(name, count, planned, tmp_path):
    made = planned(f"lwp-figure-{name}")
    for job in made.jobs:
        finish(job, unbiased_accuracy=50, benign_forgetting_rate=None)
    write_sheet(sheet := fill(made), tmp_path / "t")
    assert len(list(tmp_path.glob("t-*.png"))) == count
    assert {column.source for grid in sheet.grids for column in grid.columns} == {"ours"}


def test_the_estimate_counts_every_step(monkeypatch, tmp_path):
    """On a clock that only steps move, the estimate is the number of steps."""
    job = Plan(Table.load("lwp-2"), "smoke", 1, {}, {"training": {"epochs": 7}}, tmp_path).jobs[0]
    steps = []
    monkeypatch.setattr(job.settings.method_class, "step", lambda *_: steps.append(1))
    monkeypatch.setattr(estimate.time, "monotonic", lambda: len(steps))
    jobs = [job, replace(job, settings=replace(job.settings, seed=1))]
    # Ten tasks of 64 images, in batches of 32.
    assert [seconds for _, seconds in estimate.estimates(jobs, "cpu")] == [10 * 2 * 7] * 2
    assert len(steps) == 2 * 4


def test_a_dry_run_writes_nothing(tmp_path, capsys):
    arguments = ["lwp-2", "--only", "finetune", "--dry-run", "--runs", str(tmp_path)]
    assert main(["reproduce", *arguments, *SMOKE]) == 0
    assert re.search(r"seed0-\w+  Base\nEstimate: 0:", capsys.readouterr().out)
    assert not list(tmp_path.iterdir())


def test_a_table_carries_on_past_a_failure_and_skips_what_is_finished(tmp_path, capsys):
    command = ["reproduce", "lwp-11", "--only", "biased-mnist", "--only", "lwp", *SMOKE]
    command += ["--runs", str(tmp_path), "--jobs", "2"]
    table = Table.load("lwp-11").only(["biased-mnist", "lwp"])
    full, tiny = Plan(table, "smoke", 1, {}, {}, tmp_path).jobs
    with FileLock(full.folder / ".lock"):
        assert main(command) == 1
        assert "LwP on biased-mnist.\n  Another process is writing" in capsys.readouterr().err
    lines = read_csv(tmp_path / "tables" / "lwp-11-biased-mnist-lwp-smoke.csv")
    assert [line["status"] for line in lines] == ["failed"] * 4 + ["finished"] * 4
    # The tiny generator on 32×7×7 maps: its projection, three convolutions, biases and norms.
    generator = 101 * 64 * 2 * 2 + 9 * (64 * 64 + 64 * 32 + 32 * 32) + 128 + 2 * (64 + 64 + 32)
    assert float(lines[4]["mean"]) == pytest.approx(generator / 1e6, abs=1e-4)
    score = json.loads((tiny.folder / "results.json").read_text())["metrics"]["unbiased_accuracy"]
    assert float(lines[7]["mean"]) == pytest.approx(score, abs=1e-4)

    again = Plan(Table.load("lwp-2"), "smoke", 1, {}, {}, tmp_path)
    assert [job.folder for job in again.jobs if job.finished] == [tiny.folder]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stop_leaves_a_checkpoint_and_no_orphan(stop, tmp_path):
    command = [sys.executable, "-m", "unswayed", "reproduce", "lwp-2", "--only", "finetune"]
    command += [*SMOKE, "--runs", str(tmp_path), "--set", "training.epochs=100000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as parent:
        while not (logs := list(tmp_path.glob("*/log.jsonl"))):
            assert parent.poll() is None
            time.sleep(0.05)
        os.killpg(parent.pid, stop)
    folder = logs[0].parent
    assert parent.returncode == (130 if stop == signal.SIGINT else -stop)
    with FileLock(folder / ".lock", timeout=0 if stop == signal.SIGINT else 120):
        assert (folder / "checkpoint.safetensors").exists()


def test_help_and_list_do_not_import_torch():
    code = (
        "import contextlib, sys; from unswayed.cli import main; main(['list'])\n"
        "with contextlib.suppress(SystemExit): main(['reproduce', '--help'])\n"
        "assert not {'torch', 'pydantic'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "shape-texture-figure-3" in shown.stdout
