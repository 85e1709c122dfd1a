"""The audit flags a planted shortcut, clears a model without one, and is not fooled by chance."""

import json
import unicodedata

import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from unswayed.benchmarks.biased_mnist import _ink, _paint
from unswayed.cli.audit import audit as audit_command
from unswayed.core import Hardware
from unswayed.data.labelled import read_labelled
from unswayed.data.published import mnist_sample
from unswayed.errors import UnswayedError
from unswayed.evaluation.audit import RELIANCE, verdict
from unswayed.evaluation.intervals import agreement, by_part, share
from unswayed.evaluation.probes import balanced_order, donors_for
from unswayed.learner.audit import audit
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
    return audit(model, digits, out, CPU, quiet=True, **{"sample": 160} | options)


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
    assert share(hits, images)[1:3] == pytest.approx((low, high), abs=0.01)


def test_agreement_is_cohens_kappa():
    first = torch.tensor([0] * 25 + [1] * 25)
    second = torch.tensor([0] * 20 + [1] * 5 + [0] * 10 + [1] * 15)
    assert agreement(first, second).value == pytest.approx(40)  # (0.7 - 0.5) / (1 - 0.5)
    lopsided = torch.tensor([0] * 990 + [1] * 10)
    assert agreement(lopsided, torch.zeros_like(lopsided)).value == pytest.approx(0)
    assert agreement(torch.zeros_like(first), second) is None


def test_a_shortcut_needs_both_signs_and_enough_images():
    assert verdict(share(95, 100), share(90, 100)) == "shortcut"
    assert verdict(share(95, 100), share(3, 100)) == "partial"
    assert verdict(share(3, 100), share(3, 100)) == "clear"
    assert verdict(agreement(torch.arange(2), torch.arange(2)), share(2, 2, 0.01)) == "undecided"


@pytest.mark.parametrize("images", [4, 20, 100, 1000])
@pytest.mark.parametrize("weights", [[1, 1], [97, 3], [50, 20, 5, 1, 1, 1, 1, 1]])
def test_chance_raises_no_flag(images, weights):
    generator, flags = seeded(), 0
    for _ in range(100):
        first, second = torch.multinomial(
            torch.tensor([weights] * 2).float(), images, True, generator=generator
        )
        kept = agreement(first, second)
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


@pytest.fixture
def by_channel():
    """Names the class of the brightest channel. Its classes are unsorted, and decomposed."""
    model = build_classifier(nn.Identity(), Preprocessing((16, 16)), "linear")
    model.grow([unicodedata.normalize("NFD", name) for name in NAMES])
    for parameter in model.head.parameters():
        parameter.data = torch.eye(3) if parameter.dim() == 2 else torch.zeros(3)
    return model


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
    result = audit(by_channel, data, tmp_path / "out", CPU, sample=8, min_class_accuracy=75)
    record, page = result.record, result.report.read_text()
    assert [(c["images"], c["value"]) for c in record["classes"]] == [(4, 100), (4, 75)]
    assert record["data"]["unknown_classes"] == {"new": 2}
    assert record["data"]["absent_classes"] == ["absent"]
    (confusion,) = record["confusions"]
    assert (confusion["class"], confusion["images"]) == ("<b>x", 1)
    assert confusion["examples"][0].endswith("3.png")
    assert result.passed
    assert by_channel.training
    assert "<b>x" not in page
    assert "&lt;b&gt;x" in page
    assert "contains some of your images" in page
    assert record.items() <= json.loads((tmp_path / "out/audit.json").read_text()).items()


def test_only_the_test_split_is_audited_and_learned_images_are_named(by_channel, tmp_path):
    folder_of(tmp_path / "data/train", {"zèbre": [GREEN] * 5})
    folder_of(tmp_path / "data/test", {"zèbre": [RED] * 3})
    labelled = read_labelled(tmp_path / "data", Preprocessing((16, 16)))
    learned = torch.cat(
        [labelled.digests[~labelled.held_out], labelled.digests[labelled.held_out][:2]]
    )
    result = audit(by_channel, tmp_path / "data", tmp_path / "out", CPU, sample=1, learned=learned)
    assert result.record["accuracy"]["value"] == 100
    assert result.findings[0].startswith("The model was trained on 2 of the 3 images")
    assert result.record["cue_conflict"] is None


def test_groups(by_channel, data, tmp_path):
    rows = [f"zèbre/{i}.png,zèbre,day" for i in range(4)]
    rows += [f"<b>x/{i}.png,<b>x,{'day' if i < 2 else 'night'}" for i in range(4)]
    (data / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    result = audit(by_channel, data / "labels.csv", tmp_path, CPU, sample=2, min_group_accuracy=60)
    assert {g["group"]: g["value"] for g in result.record["groups"]} == {"day": 100, "night": 50}
    assert [c["images"] for c in result.record["classes_in_groups"]] == [4, 2, 2]
    assert not result.passed
    assert "group “night” is 50." in result.findings[0]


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
        audit(by_channel, data, tmp_path / "out", CPU, **options)


@pytest.mark.parametrize("name", ["audit.html", "audit.json"])
def test_a_users_file_is_never_replaced(by_channel, data, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UnswayedError, match="not an earlier audit's"):
        audit(by_channel, data, tmp_path, CPU)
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
