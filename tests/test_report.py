import copy
import re
from html import unescape

import pytest

import unswayed
from unswayed import storage
from unswayed.cli import main


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return unswayed.run(
        "biased-mnist", "er", scale="smoke", out=out, stop_after=2, quiet=True
    ).record


def page_of(tmp_path, records):
    for number, record in enumerate(records):
        storage.write_json(tmp_path / "runs" / str(number) / "results.json", record)
    assert main(["report", str(tmp_path / "runs"), "--out", str(tmp_path / "page.html")]) == 0
    return (tmp_path / "page.html").read_text()


def variant(record, seed, accuracy, **method):
    record = copy.deepcopy(record) | {"seed": seed}
    record["metrics"]["unbiased_accuracy"] = accuracy
    record["settings"]["method"] |= method
    return record


def headline(page):
    return re.findall(r'<tr><th scope="row">([^<]*)</th>\s*<td>([^<]*)</td>', page)


def test_a_run_from_before_a_setting_existed_joins_its_later_seeds(record, tmp_path):
    old, new = variant(record, 0, 80), variant(record, 1, 82)
    del old["settings"]["training"]["perturb"]
    assert headline(page_of(tmp_path, [old, new]))[0] == ("er", "81.00 ± 1.41")


def test_seeds_are_averaged_and_other_settings_are_kept_apart(record, tmp_path):
    seeds = [variant(record, seed, accuracy) for seed, accuracy in enumerate((80, 82, 87))]
    page = page_of(
        tmp_path, [*seeds, seeds[0], variant(record, 0, 90, buffer=5), record | {"scale": "small"}]
    )
    assert headline(page)[:2] == [
        ("er (buffer = 200)", "83.00 ± 3.61"),
        ("er (buffer = 5)", "90.00"),
    ]
    assert page.count("<h1>") == 2


def test_an_undefined_rate_is_not_averaged_as_zero(record, tmp_path):
    records = [variant(record, seed, 80) for seed in range(2)]
    for each, rate in zip(records, (0.5, None), strict=True):
        each["metrics"]["benign_forgetting_rate"] = rate
    assert "0.500 (1 of 2)" in page_of(tmp_path, records)


def test_the_page_loads_nothing_and_names_stay_text(record, tmp_path):
    name = "<b onclick=x>$\\frac$ é</b>"
    page = page_of(tmp_path, [record | {"method": name, "classes": [name] * 10}, record])
    assert "<b onclick" not in page
    assert name in unescape(page)
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:"}


def test_mistakes_are_named(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no run with a result" in capsys.readouterr().err
    (tmp_path / "results.json").write_text("{")
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "page.html")]) == 2
    assert "results.json is damaged" in capsys.readouterr().err
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "results.json")]) == 2
    assert (tmp_path / "results.json").read_text() == "{"
