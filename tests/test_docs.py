"""The manual's snippets run, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

import unswayed
from results.pages import PAGES, ROOT, regenerated
from results.papers import SHORT
from unswayed.catalog import METHODS
from unswayed.cli import main
from unswayed.experiment.reproduce.table import Table
from unswayed.networks.downloads import DownloadError
from unswayed.networks.named import DEFAULT_BACKBONE, new_classifier
from unswayed.preprocessing import Overrides


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_guide_to_running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in blocks("running.md", "sh")[0].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert "lwp (gan = none)" in Path("comparison.html").read_text()
    Path("settings.toml").write_text(blocks("running.md", "toml")[0])
    configured = unswayed.run("biased-mnist", "er", scale="smoke", config="settings.toml")
    assert configured.record["settings"]["method"]["buffer"] == 2000
    for snippet in blocks("running.md", "python"):
        names = {}
        exec(snippet, names)
        assert names["result"].finished


def test_the_tutorial_and_the_learner_snippet(tmp_path, monkeypatch, capsys):
    try:
        new_classifier(DEFAULT_BACKBONE, Overrides(size=28))
    except DownloadError as error:
        pytest.skip(str(error))
    monkeypatch.chdir(tmp_path)
    exec(blocks("tutorial.md", "python")[0], {})
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    shown = capsys.readouterr().out
    assert "version 2. This folder holds none of your images. It does hold the file name" in shown
    labels = [json.loads(line)["label"] for line in shown.splitlines() if line.startswith("{")]
    assert len(labels) == 10
    assert labels.count("3") >= 8
    assert Path("audit/audit.html").exists()
    assert Path("model.onnx").exists()

    names = {}
    exec(blocks("learning.md", "python")[0].replace("Learner()", "Learner(size=70)"), names)
    assert [p.label for p in names["learner"].predict("test/3")] == labels


def test_the_example_method(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = ROOT / "examples/feature_distillation.py"
    assert blocks("adding-a-method.md", "python") == [example.read_text()]
    assert len(example.read_text().splitlines()) < 40
    names = runpy.run_path(str(example), run_name="__main__")
    assert names["result"].record["method"] == "FeatureDistillation"
    plain = names["unswayed"].run("biased-mnist", "finetune", scale="smoke")
    assert names["result"].accuracy_matrix[0] == plain.accuracy_matrix[0]
    assert names["result"].accuracy_matrix[-1] != plain.accuracy_matrix[-1]


def test_the_example_table():
    (text,) = blocks("reproduce.md", "toml")
    table = Table.parse({"name": "mine", **tomllib.loads(text)}, "mine")
    assert table.blocks[0].published == {"DER": ["89.84 ± 0.72"]}


def test_every_public_name_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in unswayed.__all__ if f"| `{name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_those_of_the_committed_results(page):
    """If not, run `make tables`."""
    assert page.read_text() == regenerated(page)
    assert "| not run |" not in page.read_text()


def test_the_shortened_stream_is_spelt_out():
    assert blocks("results.md", "text") == [SHORT + "\n"]


@pytest.mark.parametrize("name", METHODS.entries)
def test_every_method_and_setting_is_documented(name):
    page = (ROOT / "docs" / ("unswayed.md" if name == "unswayed" else "methods.md")).read_text()
    assert [
        n for n in (name, *METHODS.load(name).Config.model_fields) if f"`{n}`" not in page
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
