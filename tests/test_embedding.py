"""Inner layers, salient patches, views and the adapter, on a tiny untrained ViT."""

import os
import signal

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

import unswayed
from unswayed import Learner, UnswayedError
from unswayed.analytic import selection
from unswayed.analytic.discriminant import Offsets
from unswayed.analytic.samples import Kind, Samples
from unswayed.cli import main
from unswayed.learner import adaptation, views
from unswayed.learner.shard import Flag
from unswayed.networks.adapter import adapter_parameters, add_adapters, remove_adapters
from unswayed.networks.embedder import Embedder, Taps, taps_for
from unswayed.networks.pretrained import Published
from unswayed.networks.salient import SalientPatches
from unswayed.networks.zoo import Timm
from unswayed.transforms.views import views_of

VIT, SIDE = "timm/test_vit", 64
FLOAT32 = {"training": {"precision": "float32"}}


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(Timm, "trained", Timm.untrained)
    monkeypatch.setattr(adaptation, "STEPS", 6)


def picture(number):
    """A coarse random scene. Odd numbers have a small red defect, anywhere."""
    dice = np.random.default_rng(number)
    pixels = np.kron(dice.normal((60, 100, 190), 12, (16, 16, 3)), np.ones((4, 4, 1)))
    if number % 2:
        top, left = 16 * dice.integers(4, size=2)
        pixels[top : top + 16, left : left + 16] = 255, 0, 0
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def items(numbers):
    return [(picture(n), ("good", "defect")[n % 2]) for n in numbers]


def write(folder, numbers):
    for number, (image, name) in zip(numbers, items(numbers), strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        image.save(folder / name / f"{number}.png")
    return folder


def new(**options):
    return Learner(backbone=VIT, size=SIDE, quiet=True, device="cpu", config=FLOAT32, **options)


PROBES = torch.from_numpy(np.stack([picture(n) for n in range(900, 960)])).permute(0, 3, 1, 2)


def defect_chances(learner):
    return learner.classifier(PROBES).logits.softmax(1)[:, learner.classes.index("defect")]


def test_an_embedding_starts_with_the_backbones_features_and_its_layers_means():
    backbone = Published(Timm("test_vit"), (SIDE, SIDE)).eval()
    (model,), images = backbone.blocks, torch.randn(3, 3, SIDE, SIDE)
    taps = taps_for(backbone, (SIDE, SIDE))
    assert taps == Taps((3, 4, 5), (2, 3, 5))
    tokens = model.blocks[:4](model._pos_embed(model.patch_embed(images)))
    expected = torch.cat([model(images), model.norm(tokens)[:, 1:].mean(1)], 1)
    embedder = Embedder(backbone, (SIDE, SIDE), taps)
    assert embedder.widths == {"final": 64, "layers": 192, "patches": 192}
    assert_close(embedder(images)[:, :128], expected)


def test_salient_patches_find_what_is_unusual_for_its_place():
    torch.manual_seed(0)
    layout, salient = 20 * torch.randn(16, 8), SalientPatches(16, 8)
    salient.fit(layout + torch.randn(200, 16, 8))
    odd = layout + torch.randn(50, 16, 8) + 30 * torch.randn(50, 1, 8)  # whatever the image's mean
    odd[torch.arange(50), torch.randint(16, (50,)), 3] += 12
    assert (salient(odd).argmax(1) == 3).all()


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_an_adapter_starts_as_nothing_and_merges_exactly(name):
    network, images = timm.create_model(name).eval(), torch.randn(2, 3, 160, 160)
    keys, before = set(network.state_dict()), network(images)
    add_adapters(network)
    assert_close(network(images), before)
    for weights in adapter_parameters(network):
        nn.init.normal_(weights, std=0.05)
    adapted = network(images)
    assert not torch.allclose(adapted, before, atol=1e-3)
    remove_adapters(network, merged=True)
    assert set(network.state_dict()) == keys
    assert_close(network(images), adapted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("side", [1, 7, 64])
def test_a_view_depends_on_its_image_and_digest_alone(side):
    images, digests = PROBES[:24, :, :side, :side], torch.arange(24) - 12
    state, together = torch.get_rng_state(), views_of(images, digests)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(views_of(images[5:].flip(0), digests[5:].flip(0)).flip(0), together[5:])
    assert not torch.equal(views_of(images, digests + 100), together)


def test_regression_is_ridge_regression_on_one_hot_labels():
    torch.manual_seed(0)
    labels = torch.arange(60) % 3
    rows, targets = torch.randn(60, 5).double() + torch.randn(3, 5)[labels], torch.eye(3)[labels]
    centred, means = rows - rows.mean(0), torch.stack([rows[labels == c].mean(0) for c in range(3)])
    expected = torch.linalg.solve(
        centred.T @ centred + 7 * torch.eye(5), centred.T @ targets.double()
    )
    within, plain = rows - means[labels], means - means.mean(0)
    whitened = plain @ ((within.T @ within + 7 * torch.eye(5)) / 60).inverse()
    weight, _ = Offsets(means.mean(0), plain, whitened, labels.bincount()).regression(0)
    assert_close(weight, expected.T)


@pytest.mark.parametrize("telling", ["final", "patches"])
@pytest.mark.parametrize("views_keep_class", [True, False])
def test_cross_validation_finds_the_telling_part_and_drops_views_that_lose_the_class(
    telling, views_keep_class
):
    torch.manual_seed(0)
    widths, labels = {"final": 30, "layers": 30, "patches": 30}, torch.arange(300) % 3
    signal = torch.zeros(3, 3, 30)
    signal[:, list(widths).index(telling)] = 0.5 * torch.randn(3, 30)
    images = signal.flatten(1)[labels] + torch.randn(300, 90)
    altered = images * views_keep_class + 0.3 * torch.randn(300, 90)
    kinds = torch.tensor([Kind.VIEW, Kind.IMAGE]).repeat_interleave(300)
    objects = torch.arange(300).repeat(2)
    samples = Samples(torch.cat([altered, images]), labels.repeat(2), objects, kinds >= 0, kinds)
    choice = selection.choose(samples, widths, list(widths))
    assert (choice.blocks, choice.views) == ((telling,), views_keep_class)


def test_a_small_defect_is_learned_and_the_model_opens_and_exports_the_same(tmp_path):
    learner = new(adapt=True)
    learner.learn(items(range(80)))
    assert ((defect_chances(learner) > 0.5) == (torch.arange(60) % 2 == 1)).float().mean() > 0.95
    learner.save(tmp_path / "model")
    expected = learner.classifier(PROBES).logits
    assert_close(unswayed.load_model(tmp_path / "model")(PROBES).logits, expected)
    learner.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    images = torch.cat([PROBES, torch.zeros_like(PROBES[:1])])
    logits, unknown = session.run(["logits", "unknown"], {"images": images.numpy()})
    assert_close(torch.from_numpy(logits[:-1]), expected, atol=1e-2, rtol=1e-3)
    assert unknown.tolist() == [p.unknown for p in learner.predict(images)]
    assert unknown[-1]


def test_given_its_first_update_later_ones_and_forgetting_are_exact(monkeypatch):
    monkeypatch.setattr(views, "ENOUGH", 30)
    one, other = new(), new()
    for learner, updates in ((one, [(30, 80)]), (other, [(60, 80), (80, 100), (30, 60)])):
        for update in [(0, 30), *updates]:
            learner.learn(items(range(*update)))
    assert "shaped" not in str(other.forget(update=3).notes)
    assert_close(defect_chances(other), defect_chances(one), atol=1e-4, rtol=0)
    assert Flag.VIEWED.among(one._state.table.flags).sum() < 60


def test_forget_says_what_images_shaped_until_a_rebuild(tmp_path):
    learner, data = new(adapt=True), write(tmp_path / "data", range(40))
    learner.learn(data)
    learner.learn([(picture(0), "defect")])
    notes = str(learner.forget(sorted(data.glob("*/?.png"))).notes)
    assert "10 of them shaped the model's mean map" in notes
    assert "shaped the model's adapter" in notes
    learner.rebuild()
    for path in data.glob("*/?.png"):
        path.unlink()
    fresh = new(adapt=True)
    fresh.learn(data)
    assert_close(defect_chances(learner), defect_chances(fresh), atol=1e-4, rtol=0)
    learner.rebuild(adapt=False)
    assert not adapter_parameters(learner.classifier)


def test_an_adapter_is_trained_once_and_its_own_images_measure_nothing(tmp_path):
    learner = new(adapt=True)
    assert [change.held_out for change in learner.learn(items(range(60))).classes] == [6, 6]
    trained = [weights.clone() for weights in adapter_parameters(learner.classifier)]
    assert all(weights.any() for weights in trained[1:-2:2])
    assert [change.held_out for change in learner.learn(items(range(60, 80))).classes] == [16, 16]
    learner.save(tmp_path / "model")
    assert_close(adapter_parameters(unswayed.load_model(tmp_path / "model")), trained)

    tuned = Learner("finetune", weights=tmp_path / "model", quiet=True)
    assert_close(
        tuned.classifier(PROBES).features,
        learner.classifier(PROBES).features[:, :64],
        atol=1e-4,
        rtol=0,
    )


def test_a_stopped_adapter_resumes_to_the_bit(tmp_path, monkeypatch, capsys):
    def learn(model):
        options = f"--adapt --backbone {VIT} --size {SIDE}".split()
        return main(["learn", str(tmp_path / model), str(data), *options])

    def stopping(self, batch, step):
        steps.append(take_step(self, batch, step))
        if len(steps) == 3:
            os.kill(os.getpid(), signal.SIGTERM)

    data, steps, take_step = write(tmp_path / "data", range(40)), [], adaptation._Adaptation.step
    monkeypatch.setattr(adaptation._Adaptation, "step", stopping)
    assert [learn("stopped"), learn("stopped")] == [128 + signal.SIGTERM, 0]
    assert (len(steps), learn("whole")) == (6, 0)
    models = (unswayed.load_model(tmp_path / name).state_dict() for name in ("stopped", "whole"))
    assert_close(*models, atol=0, rtol=0)


def test_an_adapter_is_refused_where_it_makes_no_sense(tmp_path, capsys):
    with pytest.raises(UnswayedError, match="trains the whole backbone"):
        Learner("finetune", "pooled-cnn", adapt=True)
    with pytest.raises(UnswayedError, match="two classes or more"):
        new(adapt=True).learn(items(range(0, 20, 2)))
    (learner := new()).learn(data := write(tmp_path / "data", range(6)))
    learner.save(tmp_path / "model")
    assert main(["learn", str(tmp_path / "model"), str(data), "--adapt"]) == 2
    assert "made with no adapter" in capsys.readouterr().err


def test_merging_keeps_patches_only_under_one_mean_map(tmp_path):
    (start := new()).learn(items(range(60)))
    start.save(tmp_path)
    branch, stranger, small = Learner(weights=tmp_path, config=FLOAT32, quiet=True), new(), new()
    for other, count in ((branch, 50), (stranger, 50), (small, 6)):
        other.learn(items(range(60, 60 + count)))
    for other, lacks in ((branch, False), (stranger, True), (small, True)):
        joined = Learner.load(tmp_path, quiet=True)
        notes = str(joined.merge(other).notes)
        assert ("no small details" in notes) == (other is stranger)
        assert (joined.classifier.head.standardiser.columns.max() < 256) >= lacks
        if not lacks:
            assert_close(defect_chances(joined), defect_chances(branch), atol=0.02, rtol=0)
    assert small.merge(start).total == 66
    (adapted := new(adapt=True)).learn(items(range(200, 230)))
    with pytest.raises(UnswayedError, match="differ in their adapter"):
        start.merge(adapted)
