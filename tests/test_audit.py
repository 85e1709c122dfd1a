"""The audit flags a planted shortcut, clears a model without one, and is not fooled by chance."""

import json
import unicodedata

import numpy as np
import pytest
import torch
import tyro
from PIL import Image
from torch.nn import functional
from torch.utils.data import TensorDataset

from unswayed.audit import audit
from unswayed.audit.probes import balanced_order, donors_for
from unswayed.audit.shortcuts import RELIANCE, Probe
from unswayed.benchmarks.biased_mnist import _ink, _paint
from unswayed.cli.audit import audit as audit_command
from unswayed.core import Hardware
from unswayed.data.labelled import read_labelled
from unswayed.data.published import mnist_sample
from unswayed.errors import UnswayedError
from unswayed.evaluation.intervals import by_part, cohen_kappa, wilson_interval
from unswayed.model import TorchModel
from unswayed.networks.named import build_classifier
from unswayed.networks.saved import save_model
from unswayed.preprocessing import Preprocessing
from unswayed.transforms.shapeless import SHAPELESS
from unswayed.transforms.swaps import recoloured, reframed

CPU = Hardware.choose("cpu", "float32")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def painted(digits, bias, seed=0):
    """A share `bias` of each class is on its own colour, and the rest on the other nine."""
    labels, generator = digits.labels, seeded(seed)
    aligned = torch.rand(len(labels), generator=generator) < bias
    others = (labels + torch.randint(1, 10, labels.shape, generator=generator)) % 10
    return _paint(_ink(digits), torch.where(aligned, labels, others)), labels


def trained(bias, seed=0, epochs=3):
    torch.manual_seed(seed)
    images, labels = painted(mnist_sample().train, bias, seed)
    model = build_classifier("pooled-cnn", Preprocessing((28, 28)), "linear")
    model.grow(tuple("0123456789"))
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels))[:3200].split(32):
            optimiser.zero_grad()
            functional.cross_entropy(model(images[rows]).logits, labels[rows]).backward()
            optimiser.step()
    return model.eval()


def audited_on_digits(model, bias, out, **options):
    test = mnist_sample().test
    digits = TensorDataset(*painted(test[balanced_order(test.labels)[:500]], bias))
    return audit(TorchModel(model, CPU), digits, out, quiet=True, **{"sample": 160} | options)


@pytest.fixture(scope="module")
def swayed():
    return trained(0.999, epochs=1)


def test_a_planted_shortcut_is_flagged(swayed, tmp_path):
    result = audited_on_digits(swayed, 0.999, tmp_path, max_shortcuts=0)
    assert result.record["accuracy"]["value"] > 95
    assert result.shortcuts == ["colours", "patches", "border"]
    assert result.record["cue_conflict"]["shape_bias"]["high"] < 20
    assert not result.passed
    assert result.findings[1].startswith("The model leans on colour")


def test_it_is_flagged_on_unbiased_images_too(swayed, tmp_path):
    result = audited_on_digits(swayed, 0.1, tmp_path)
    assert result.record["accuracy"]["value"] < 30
    assert "colours" in result.shortcuts
    assert result.passed  # no threshold was set


def test_a_model_without_it_is_cleared_on_the_same_images(tmp_path):
    result = audited_on_digits(trained(0.1), 0.999, tmp_path, max_shortcuts=0, min_accuracy=75)
    assert {probe["verdict"] for probe in result.record["shape_absent"].values()} == {"clear"}
    assert result.passed
    assert any(text.startswith("No shortcut") for text in result.findings)


@pytest.mark.parametrize(
    ("hits", "images", "low", "high"),
    [(81, 263, 25.53, 36.62), (0, 20, 0, 16.11), (1, 29, 0.61, 17.18)],
)
def test_intervals_match_newcombe_1998(hits, images, low, high):
    assert wilson_interval(hits, images)[1:3] == pytest.approx((low, high), abs=0.01)


def test_an_interval_takes_effective_counts():
    """Wilson's bounds are the roots of the score test."""
    value, low, high, images = wilson_interval(0.8 * 12.4, 12.4)
    assert (value, images) == (pytest.approx(80), 12)
    for p in (low / 100, high / 100):
        assert abs(0.8 - p) / (p * (1 - p) / 12.4) ** 0.5 == pytest.approx(1.959964)


def test_cohens_kappa():
    first = torch.tensor([0] * 25 + [1] * 25)
    second = torch.tensor([0] * 20 + [1] * 5 + [0] * 10 + [1] * 15)
    assert cohen_kappa(first, second).value == pytest.approx(40)  # (0.7 - 0.5) / (1 - 0.5)
    lopsided = torch.tensor([0] * 990 + [1] * 10)
    assert cohen_kappa(lopsided, torch.zeros_like(lopsided)).value == pytest.approx(0)
    assert cohen_kappa(torch.zeros_like(first), second) is None


@pytest.mark.parametrize(
    ("repeated", "swayed", "verdict", "settled"),
    [
        (95, 90, "shortcut", True),
        (95, 3, "partial", True),
        (95, 25, "partial", False),
        (3, 3, "clear", True),
        (30, 3, "undecided", True),
        (3, 25, "undecided", True),
        (30, 25, "undecided", False),
    ],
)
def test_a_shortcut_needs_both_signs(repeated, swayed, verdict, settled):
    probe = Probe(0, wilson_interval(repeated, 100), wilson_interval(swayed, 100))
    assert (probe.verdict, probe.settled) == (verdict, settled)


def test_two_images_settle_nothing():
    probe = Probe(0, cohen_kappa(torch.arange(2), torch.arange(2)), wilson_interval(2, 2, 0.01))
    assert (probe.verdict, probe.settled) == ("undecided", False)


@pytest.mark.parametrize("images", [4, 20, 100, 1000])
@pytest.mark.parametrize("weights", [[1, 1], [97, 3], [50, 20, 5, 1, 1, 1, 1, 1]])
def test_chance_raises_no_flag(images, weights):
    generator, flags = seeded(), 0
    for _ in range(100):
        first, second = torch.multinomial(
            torch.tensor([weights] * 2).float(), images, True, generator=generator
        )
        kept = cohen_kappa(first, second)
        flags += kept is not None and kept.low > RELIANCE
        hits = torch.rand(images, generator=generator) < 0.9
        flags += any(part.weak for part in by_part(hits, first).values())
    assert flags <= 1


def test_a_weak_part_is_found():
    parts = torch.arange(3).repeat_interleave(100)
    hits = torch.arange(300) % 100 < torch.tensor([95, 40, 90])[parts]
    assert [part.weak for part in by_part(hits, parts).values()] == [False, True, False]


def test_samples_are_balanced_and_partners_differ():
    labels = torch.tensor([5] * 90 + [2] * 8 + [7] * 2)
    order = balanced_order(labels)
    assert order.sort().values.tolist() == list(range(100))
    assert labels[order[:12]].bincount()[[2, 5, 7]].tolist() == [5, 5, 2]
    assert (labels[donors_for(labels)] != labels).all()


@pytest.mark.parametrize("size", [(28, 28), (37, 90), (1, 3)])
def test_shapeless_versions_keep_what_they_claim(size):
    images = torch.randint(256, (2, 3, *size), generator=seeded(), dtype=torch.uint8)
    colours, patches, border = (version(images, seeded()) for version in SHAPELESS.values())
    for version in (colours, patches):
        for before, after in zip(images, version, strict=True):
            assert sorted(before.flatten(1).T.tolist()) == sorted(after.flatten(1).T.tolist())
    assert border[..., :2, :].equal(images[..., :2, :])
    if min(size) > 4:
        assert (colours != images).float().mean() > 0.9 < (patches != images).float().mean()
        images[..., 2:-2, 2:-2] = 0
        assert SHAPELESS["border"](images, seeded()).equal(border)


def test_swaps_take_the_donors_cue_and_keep_the_shape():
    ink = _ink(mnist_sample().test[:1])
    on_red, on_blue = (_paint(ink, torch.tensor([colour])) for colour in (0, 2))
    assert recoloured(on_red, on_blue.flip(3)).equal(on_blue)
    framed = reframed(on_red, on_blue)
    assert framed[..., :4].equal(on_blue[..., :4])
    assert framed[..., 4:-4, 4:-4].equal(on_red[..., 4:-4, 4:-4])


RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
NAMES = ("zèbre", "<b>x", "absent")


class ByChannel:
    """A `Model` that is no torch module. It names the class of the brightest channel."""

    preprocessing, hardware = Preprocessing((16, 16)), CPU

    def __init__(self, *classes):
        self.classes = classes

    def logits(self, images, rough=False):
        return torch.from_numpy(images.numpy().mean((2, 3), np.float32)[:, : len(self.classes)])


@pytest.fixture
def by_channel():
    """Its classes are unsorted, and decomposed."""
    return ByChannel(*(unicodedata.normalize("NFD", name) for name in NAMES))


def folder_of(root, colours):
    for name, shades in colours.items():
        (root / name).mkdir(parents=True)
        for index, shade in enumerate(shades):
            picture = Image.new("RGB", (16, 16), shade)
            picture.putpixel((8, 8), (index, len(root.name), len(name)))
            picture.save(root / name / f"{index}.png")
    return root


@pytest.fixture
def data(tmp_path):
    colours = {"zèbre": [RED] * 4, "<b>x": [GREEN] * 3 + [RED], "new": [BLUE] * 2}
    return folder_of(tmp_path / "data", colours)


def test_classes_match_by_name_and_stay_text(by_channel, data, tmp_path):
    result = audit(by_channel, data, tmp_path / "out", sample=8, min_accuracy=50)
    record, page = result.record, result.report.read_text()
    assert [(c["images"], c["value"]) for c in record["classes"]] == [(4, 100), (4, 75)]
    assert record["data"]["unknown_classes"] == {"new": 2}
    assert record["data"]["absent_classes"] == ["absent"]
    (confusion,) = record["confusions"]
    assert (confusion["class"], confusion["images"]) == ("<b>x", 1)
    assert confusion["examples"][0].endswith("3.png")
    assert "no class “new”, which leaves out 2 images" in result.findings[0]
    assert "<b>x" not in page
    assert "&lt;b&gt;x" in page
    assert "contains some of your images" in page
    written = json.loads((tmp_path / "out/audit.json").read_text())
    assert written == {"format": 1, "generator": "Unswayed audit", **record}


def test_only_the_test_split_is_audited_and_learned_images_are_named(by_channel, tmp_path):
    folder_of(tmp_path / "data/train", {"zèbre": [GREEN] * 5})
    folder_of(tmp_path / "data/test", {"zèbre": [RED] * 3})
    labelled = read_labelled(tmp_path / "data", Preprocessing((16, 16)))
    learned = torch.cat(
        [labelled.digests[~labelled.held_out], labelled.digests[labelled.held_out][:2]]
    )
    result = audit(by_channel, tmp_path / "data", tmp_path / "out", sample=1, learned=learned)
    assert result.record["accuracy"]["value"] == 100
    assert result.findings[0].startswith("The model was trained on 2 of the 3 images")
    assert result.record["cue_conflict"] is None


def test_groups(by_channel, data, tmp_path):
    rows = [f"zèbre/{i}.png,zèbre,day" for i in range(4)]
    rows += [f"<b>x/{i}.png,<b>x,{'day' if i < 2 else 'night'}" for i in range(4)]
    (data / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    result = audit(by_channel, data / "labels.csv", tmp_path, sample=2, min_group_accuracy=60)
    assert {g["group"]: g["value"] for g in result.record["groups"]} == {"day": 100, "night": 50}
    assert [c["images"] for c in result.record["classes_in_groups"]] == [4, 2, 2]
    assert not result.passed
    assert "group “night” is 50." in result.findings[0]


LENIENT = {
    "min_accuracy": 2,
    "min_class_accuracy": 2,
    "max_corruption_error": 100,
    "max_shortcuts": 3,
}


@pytest.fixture
def failures(tmp_path):
    """Why each threshold fails, for a model of the classes r, g and perhaps others."""

    def audited(data, classes="rg", **options):
        result = audit(ByChannel(*classes), data, tmp_path / "out", **{"sample": 2} | options)
        checks = result.record["thresholds"].items()
        failed = {name: " ".join(c["reasons"]) for name, c in checks if not c["passed"]}
        assert result.passed == (not failed)
        assert result.findings[0].startswith("The audit fails") == bool(failed)
        return failed

    return audited


@pytest.fixture
def easy(tmp_path):
    return folder_of(tmp_path / "easy", {"r": [RED] * 5, "g": [GREEN] * 5})


def table_of(root, rows, header="path,label,group,split"):
    (root / "labels.csv").write_text("\n".join([header, *rows]))
    return root / "labels.csv"


def test_classes_that_the_model_lacks_fail_every_threshold(failures, easy):
    assert failures(easy, **LENIENT) == {}
    folder_of(easy, {"b": [BLUE] * 5})
    for classes, lacking in (("rg", "“b”, which leaves out 5"), ("r", "“b”, “g”, which")):
        failed = failures(easy, classes, **LENIENT)
        assert [name for name in failed if lacking in failed[name]] == list(LENIENT)


def test_a_model_of_one_class_proves_nothing(failures, tmp_path):
    data = folder_of(tmp_path / "data", {"r": [GREEN] * 3})
    assert "cannot be wrong" in failures(data, "r", min_accuracy=99)["min_accuracy"]


def test_classes_that_the_data_lacks_fail_the_class_threshold(failures, easy):
    failed = failures(easy, "rgb", **LENIENT)
    assert list(failed) == ["min_class_accuracy"]
    assert "the model's “b”" in failed["min_class_accuracy"]


def test_a_shortcut_that_is_not_ruled_out_counts(failures, easy, tmp_path):
    assert "Raise --sample" in failures(easy, max_shortcuts=2)["max_shortcuts"]
    pair = folder_of(tmp_path / "pair", {"r": [RED], "g": [GREEN]})
    assert "Add images" in failures(pair, max_shortcuts=0)["max_shortcuts"]
    alike = folder_of(tmp_path / "alike", {"r": [RED], "g": [RED]})
    assert "the same answer" in failures(alike, max_shortcuts=0)["max_shortcuts"]


def test_learned_images_count_as_mistakes(failures, easy):
    digests = read_labelled(easy, ByChannel.preprocessing).digests  # those of g come first
    options = {"learned": digests[:1], "max_shortcuts": 3}
    assert failures(easy, min_accuracy=90, min_class_accuracy=80, **options) == {}
    failed = failures(easy, min_accuracy=91, min_class_accuracy=81, **options)
    assert "trained on 1 image," in failed["min_accuracy"]
    assert "class “g” could be 80." in failed["min_class_accuracy"]
    assert failures(easy, max_corruption_error=99, learned=digests[:1]) == {}
    assert "has not seen" in str(failures(easy, max_corruption_error=99, learned=digests))


def test_skipped_images_count_as_mistakes(failures, easy):
    (easy / "g/0.png").write_text("broken")
    rows = [f"{c}/{n}.png,{c},{'night' if n < 1 else 'day'},test" for c in "rg" for n in range(5)]
    table, limits = table_of(easy, rows), {"accuracy": 90, "class_accuracy": 80}
    for excess in (0, 1):
        options = {f"min_{k}": v + excess for k, v in (limits | {"group_accuracy": 50}).items()}
        failed = failures(table, skip_unreadable=True, **options)
        assert len(failed) == 3 * excess
        assert all("1 image could not be read" in reason for reason in failed.values())


def test_a_class_that_is_skipped_whole_fails_every_threshold(failures, easy):
    (easy / "b").mkdir()
    (easy / "b/0.png").write_text("broken")
    for classes in ("rgb", "rg"):
        failed = failures(easy, classes, skip_unreadable=True, **LENIENT)
        assert [name for name in failed if "“b”" in failed[name]] == list(LENIENT)


def test_the_training_split_never_stands_in_for_an_unreadable_test_split(failures, easy):
    rows = ["r/0.png,r,day,train", "g/0.png,g,day,train", "gone.png,r,day,test"]
    with pytest.raises(UnswayedError, match="None of the images to audit can be read"):
        failures(table_of(easy, rows), skip_unreadable=True, min_accuracy=50)


def test_a_group_without_test_images_fails_the_group_threshold(failures, easy):
    rows = ["r/0.png,r,day,test", "g/0.png,g,day,test", "g/1.png,g,night,train"]
    failed = failures(table_of(easy, rows), min_group_accuracy=50, min_accuracy=50)
    assert list(failed) == ["min_group_accuracy"]
    assert "the group “night”" in failed["min_group_accuracy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_accuracy": 0.9}, "percentage"),
        ({"max_corruption_error": float("nan")}, "percentage"),
        ({"sample": 0}, "number of images"),
        ({"min_group_accuracy": 50}, "needs groups"),
    ],
)
def test_mistakes_are_refused(by_channel, data, tmp_path, options, message):
    with pytest.raises(UnswayedError, match=message):
        audit(by_channel, data, tmp_path / "out", **options)


@pytest.mark.parametrize("name", ["audit.html", "audit.json"])
def test_a_users_file_is_never_replaced(by_channel, data, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UnswayedError, match="not an earlier audit's"):
        audit(by_channel, data, tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_the_command_exits_by_its_thresholds(swayed, data, tmp_path, capsys):
    model, out = tmp_path / "model", tmp_path / "out"
    save_model(model, swayed, "pooled-cnn")
    digits = folder_of(tmp_path / "digits", {"0": [RED], "1": [RED]})
    assert audit_command(model, digits, out=out, sample=2) == 0
    assert audit_command(model, digits, out=out, sample=2, min_accuracy=51) == 1
    assert "fails --min-accuracy 51" in capsys.readouterr().out
    with pytest.raises(UnswayedError, match="none of the data's classes"):
        audit_command(model, data, out=out)


def test_the_command_takes_a_tables_own_headings(swayed, tmp_path):
    save_model(model := tmp_path / "model", swayed, "pooled-cnn")
    digits = folder_of(tmp_path / "digits", {"0": [RED], "1": [RED]})
    table = table_of(digits, ["0/0.png,0,north", "1/0.png,1,south"], "path,choice,site")
    options = ["--sample", 1, "--column", "label=choice", "--column", "group=site"]
    arguments = [model, table, "--out", tmp_path, *options]
    assert tyro.cli(audit_command, args=list(map(str, arguments))) == 0
    record = json.loads((tmp_path / "audit.json").read_text())
    assert [part["group"] for part in record["groups"]] == ["north", "south"]
