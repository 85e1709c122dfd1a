"""iCaRL, LUCIR, PODNet, AFC, Mnemonics and CLFAS, against values worked out independently."""

import json
import math
from dataclasses import replace

import pytest
import torch
from streams import SIDE, build, patterns, stream, train
from torch import nn
from torch.nn import functional as F

import unswayed
from unswayed.catalog import METHODS
from unswayed.core import Batch, Output, Recipe, Sgd, Step
from unswayed.errors import UnswayedError
from unswayed.experiment.settings import Settings
from unswayed.methods.afc import Afc
from unswayed.methods.clfas import Clfas, rotate
from unswayed.methods.icarl import Icarl
from unswayed.methods.lucir import Lucir
from unswayed.methods.mnemonics import Mnemonics
from unswayed.methods.podnet import Podnet
from unswayed.networks.branches import Branched
from unswayed.networks.heads import ProxyHead
from unswayed.networks.named import build_classifier
from unswayed.networks.resnets import resnet32
from unswayed.networks.saved import load_model, save_model
from unswayed.networks.taps import tapped
from unswayed.preprocessing import Preprocessing

NAMES = ("icarl", "lucir", "podnet", "afc", "mnemonics", "clfas")
TASKS, TEST = stream("incremental", per_task=32)
QUICK = Mnemonics.by_scale["smoke"] | {"exemplars": 4}


def grown(method_class, config=None, sizes=(2, 4), **recipe):
    """A method at the start of its last task, when it knows `sizes[-1]` classes."""
    method = build(method_class, config, **recipe)
    for index, size in enumerate(sizes):
        method.grow(replace(TASKS[index], classes=tuple("abcdefghijk"[:size])))
    return method.eval()


def teach(method, **output):
    """Make the teacher answer with `output`."""
    method.teacher.forward = lambda images: Output(**{"features": None, "logits": None} | output)


def own_module():
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 6, 3, padding=1), nn.Conv2d(6, 8, 3, stride=2)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.BatchNorm2d(8))


def test_icarl_targets_the_old_sigmoids_even_for_an_exemplars_own_class():
    method = grown(Icarl, sizes=(1, 2))
    teach(method, logits=torch.tensor([[math.log(3)], [0.0]]))
    logits = torch.zeros(2, 2, requires_grad=True)
    loss = method.loss(Batch(None, torch.tensor([0, 1])), Output(None, logits))
    assert loss.item() == pytest.approx(2 * math.log(2))
    # (sigmoid − target) / images, with targets (¾, 0) and (½, 1)
    assert torch.autograd.grad(loss, logits)[0].flatten().tolist() == pytest.approx(
        [-0.125, 0.25, 0, -0.25]
    )


def test_icarl_predicts_the_nearest_mean_of_exemplars_and_their_mirrors(tmp_path):
    method = train(build(Icarl, {"exemplars_in_all": 12}, flip=True), TASKS, tmp_path)
    kept = method.exemplars.examples(TASKS[-1])
    assert kept.labels.bincount().tolist() == [3, 3, 3, 3]

    def unit(images):
        return F.normalize(method.classifier(images).features.detach())

    both = unit(kept.images()) + unit(kept.images().flip(3))
    means = F.normalize(both.view(4, 3, -1).mean(1))
    distances = torch.cdist(unit(TEST.images()), means)
    assert torch.allclose(method.predict(TEST.images()), 16 * (1 - distances**2 / 2), atol=1e-3)


def test_lucir_loss_by_hand():
    method = grown(Lucir, sizes=(8, 11))
    rows = torch.eye(16)[:11]
    method.classifier.head.weight.data = 3 * rows
    method.classifier.head.scale.data.fill_(7)  # the margin must not see it
    features = torch.zeros(2, 16)
    features[0, [0, 8, 9, 10]] = torch.tensor([6.0, 2, 2 * 11**0.5, 4])  # of length 10
    features[1, 8] = 1
    teach(method, features=torch.eye(16)[[0, 8]])
    output = Output(features, torch.zeros(2, 11))
    drift = 5 * math.sqrt(8 / 3) * (1 - 0.6) / 2
    ranking = ((0.5 - 0.6 + 0.2 * 11**0.5) + (0.5 - 0.6 + 0.4)) / 2
    loss = method.loss(Batch(None, torch.tensor([0, 8])), output)
    assert loss.item() == pytest.approx(math.log(11) + drift + ranking)
    assert method.ranking(output, torch.tensor([9, 8])) == 0


@pytest.mark.parametrize("method_class", [Lucir, Podnet])
def test_old_rows_neither_learn_nor_decay(method_class, tmp_path):
    method = train(build(method_class, {"balance_epochs": 0}, weight_decay=0.1), TASKS, tmp_path)
    old = method.teacher.classifier
    assert torch.equal(method.classifier.head.weight[:2], old.head.weight)
    assert method.classifier.head.scale != old.head.scale


def test_lucir_imprints_the_mean_direction_at_the_old_rows_length():
    method, new = grown(Lucir), TASKS[1].train
    method.classifier.head.weight.data[:2] = torch.eye(16)[:2] * torch.tensor([[2], [4]])
    method.phases(TASKS[1])[0].run()
    mean = F.normalize(method.classifier(new[new.labels == 3].images()).features).mean(0)
    assert torch.allclose(method.classifier.head.weight[3], 3 * mean / mean.norm(), atol=1e-5)


def test_proxies_score_by_a_soft_maximum():
    head = ProxyHead(2)
    head.weight.data = torch.tensor([[[5.0, 0]] + [[0, 2.0]] * 9])
    head.scale.data.fill_(3)
    far = 9 * math.exp(-2)
    assert head(torch.tensor([[4.0, 0]])).item() == pytest.approx(3 * -2 * far / (1 + far))


def test_proxies_start_at_cluster_centres():
    corners = torch.eye(16)[:10]
    features = torch.cat([corners + 0.1 * torch.eye(16)[15], corners - 0.1 * torch.eye(16)[15]])
    centres = grown(Podnet).prototype(features).float()
    assert torch.allclose(centres[centres.argmax(1).argsort()], corners)


def test_nca_has_no_margin_and_counts_the_own_class_as_one():
    criterion, logits = grown(Podnet).criterion, torch.tensor([[4.0, 2, 1]]).log()
    assert criterion(logits, torch.tensor([0])).item() == pytest.approx(math.log(7 / 4))
    assert criterion(logits, torch.tensor([1])).item() == pytest.approx(math.log(2 * 9 / 4))


def test_pod_squares_pools_and_normalises_before_an_unsquared_distance():
    maps, old = torch.tensor([[[[-2.0, 0], [0, 0]]]]), torch.tensor([[[[0, 3.0], [0, 0]]]])
    # (1, 0, 1, 0)/√2 against (0, 1, 1, 0)/√2
    assert grown(Podnet).distance(0, maps, old).item() == pytest.approx(1)


@pytest.mark.parametrize("method_class", [Podnet, Afc])
def test_map_distillation_is_a_mean_over_blocks_times_the_root_of_c_over_m(method_class):
    method = grown(method_class, {"brightness": 0, "distillation": 5}, sizes=(6, 8))
    batch = Batch(TEST.images(), TEST.labels)
    alone = method.criterion(method.classifier(batch.images).logits, batch.labels).item()
    assert method.objective(batch).item() == pytest.approx(alone, abs=1e-5)
    method.distance = lambda block, *maps: torch.tensor(float(block))
    assert method.objective(batch).item() == pytest.approx(alone + 5 * 2 * 1, abs=1e-5)


def test_taps_come_before_the_relu_and_leave_the_network_as_it_was():
    backbone, images = resnet32().eval(), torch.randn(2, 3, 8, 8)
    with tapped(backbone) as maps:
        features = backbone(images)
    assert torch.equal(backbone(images), features)
    assert [(m.shape[1], bool(m.min() < 0)) for m in maps] == [(16, True), (32, True), (64, True)]


def test_afc_weighs_each_channels_own_distance():
    method = grown(Afc)
    method.importance[:8] = torch.tensor([30.0, 10, 0, 0, 0, 0, 0, 0])
    maps, old = torch.ones(1, 8, 1, 2), torch.ones(1, 8, 1, 2)
    maps[0, 0, 0], old[0, 0, 0] = torch.tensor([2.0, 0]), torch.tensor([0, 3.0])
    maps[0, 1] = -5  # squaring and normalising remove sign and size
    assert method.distance(0, maps, old).item() == pytest.approx(0.75 * 2**0.5)


def test_afc_squares_each_images_gradient_before_summing():
    method, some = grown(Afc, {"brightness": 0}), TEST[:4]
    method.weigh(Batch(some.images(), some.labels), None)
    classifier, expected = method.classifier, 0
    first, rest = classifier.backbone.split(1)
    for image, label in zip(some.images(), some.labels, strict=True):
        convolution, norm, relu = first[0]
        maps = norm(convolution(classifier.normalise(image[None])))
        loss = method.criterion(classifier.logits(rest(relu(maps))), label[None])
        expected += torch.autograd.grad(loss, maps)[0].square().sum((0, 2, 3))
    assert torch.allclose(method.importance[:8], expected, rtol=1e-3, atol=0)


def test_gradients_are_clamped_element_by_element():
    weight = nn.Parameter(torch.zeros(3))
    optimiser = Sgd([weight], 1.0)
    optimiser.gradient_limit = 5
    optimiser.descend(weight @ torch.tensor([9.0, -2, -7]))
    assert weight.tolist() == [-5, 2, 5]


def test_mnemonics_gradient_passes_through_every_inner_step():
    method = grown(Mnemonics, {"inner_steps": 3, "inner_rate": 0.5}).double()
    taught, examined = torch.randn(2, 4, 16, dtype=torch.double)
    labels = torch.tensor([0, 1, 0, 1])

    def outer(features):
        return method.outer_loss(slice(2, 4), features, answers, examined, answers)

    answers = F.one_hot(labels)
    weight = nn.Parameter(method.classifier.head.weight[2:].detach().clone())
    optimiser = torch.optim.SGD([weight], 0.5)
    for _ in range(3):
        optimiser.zero_grad()
        F.cross_entropy(F.normalize(taught) @ F.normalize(weight).T, labels).backward()
        optimiser.step()
    expected = F.cross_entropy(F.normalize(examined) @ F.normalize(weight).T, labels)
    assert outer(taught).item() == pytest.approx(expected.item())
    assert torch.autograd.gradcheck(outer, taught.requires_grad_())


def test_mnemonics_steps_lower_the_loss_on_real_images(tmp_path):
    method = train(build(Mnemonics, QUICK | {"inner_rate": 1}), TASKS[:1], tmp_path)
    real, step = TASKS[0].train, Step(torch.device("cpu"))
    batch = Batch(None, None, torch.arange(8), Batch(real.images(), real.labels))
    method.pixel_optimiser.rate.fill_(0.5)
    losses = []
    for _ in range(4):
        method.learn(0, batch, step)
        losses.append(step.take_mean_losses()["loss"])
    assert losses == sorted(set(losses), reverse=True)


def test_mnemonics_replays_what_it_learned_and_adjusts_old_exemplars(tmp_path):
    config = QUICK | {"exemplars_in_all": 72, "exemplar_rate": 1}  # 16 images a class leave gaps
    method = train(build(Mnemonics, config), TASKS[:1], tmp_path)
    first = method.memory(TASKS[0]).images()
    moved = (first - method.exemplars.examples(TASKS[0]).images()).square().mean((1, 2, 3)).sqrt()
    assert 0.5 < moved.min() <= moved.max() < 1.3  # a step of 1 and a step of ¼

    method.grow(TASKS[1])
    examples, seen = method.batches(TASKS[1]).examples, []
    method.objective = lambda batch: seen.append(batch.images) or method.classifier.head.scale * 0
    batch = Batch(examples.images(), examples.labels, torch.arange(len(examples)))
    method.step(batch, Step(torch.device("cpu")))
    assert torch.equal(seen[0], torch.cat([TASKS[1].train.images(), first]))

    later = train(build(Mnemonics, config), TASKS, tmp_path).memory(TASKS[1]).images()[:32]
    assert 0.5 < (later - first).square().mean().sqrt() <= 1


def test_atoms_start_as_the_filters_that_they_replace():
    backbone, images = resnet32().eval(), torch.randn(2, 3, 8, 8)
    before = backbone(images)
    branched = Branched(backbone, Preprocessing((8, 8)), members=2, atoms=12).eval()
    first, second = branched.backbone(images).chunk(2, dim=1)
    assert len(branched.coefficients) == 30
    assert torch.allclose(first, before, rtol=1e-3, atol=1e-2)
    assert not torch.allclose(second, before, rtol=1e-3, atol=1e-2)


def test_clfas_never_changes_an_old_branch(tmp_path):
    method, images = build(Clfas, weight_decay=0.1), TEST.images()
    start = method.classifier.coefficients[0].clone()
    before = train(method, TASKS[:1], tmp_path).classifier
    after = train(build(Clfas, weight_decay=0.1), TASKS, tmp_path).classifier
    assert not torch.equal(before.coefficients[0], start)
    images = before.normalise(images)
    assert torch.equal(after.earlier[0](images), before.head(before.backbone(images)))
    assert not torch.equal(after.backbone(images), before.backbone(images))


@pytest.mark.parametrize(("tolerance", "label"), [(1, 3), (1.9, 3), (2.1, 0)])
def test_clfas_answers_with_the_lowest_entropy_over_rho(tolerance, label):
    classifier = grown(Clfas).classifier
    # The members' mean probabilities are (0.7, 0.3) and (0.09, 0.91): entropies 0.611 and 0.303.
    beliefs = [[0.99, 0.41], [0.01, 0.59]], [[0.09, 0.09], [0.91, 0.91]]
    for head, belief in zip((classifier.earlier[0][1], classifier.head), beliefs, strict=True):
        head.weight.data.zero_()
        head.bias.data = torch.tensor(belief).log()
    classifier.earlier[0][1].tolerance.fill_(tolerance)
    confidence, predicted = classifier(TEST.images()[:1]).logits.softmax(1).max(1)
    assert (predicted.item(), confidence.item()) == (label, pytest.approx(0.91 if label else 0.7))


def test_rho_is_the_published_value_or_follows_the_branchs_own_entropy(tmp_path):
    published = train(build(Clfas, {"base_tolerances": {1: 5, 2: 40}}), TASKS, tmp_path).classifier
    assert (published.earlier[0][1].tolerance, published.head.tolerance) == (5, 1)
    method = grown(Clfas, {"base_tolerances": {2: 40}}, sizes=(2, 6))
    for parameter in method.classifier.head.parameters():
        parameter.data.zero_()
    method.calibrate(TASKS[1])
    assert method.classifier.head.tolerance.item() == pytest.approx(math.log(4) * 4**0.25)


def test_rotation_by_a_right_angle():
    images = torch.rand(1, 3, 6, 6)
    assert torch.equal(rotate(images, torch.tensor([math.pi / 2])), images.rot90(1, (2, 3)))


@pytest.mark.parametrize(
    ("name", "config", "kind"),
    [
        ("icarl", {}, "nearest-mean"),
        ("icarl", {"nearest_mean": False}, "linear"),
        ("lucir", {}, "cosine"),
        ("podnet", {}, "proxies"),
        ("afc", {"nearest_mean": True}, "nearest-mean"),
        ("mnemonics", {"nearest_mean": True}, "nearest-mean"),
        ("clfas", {"members": 3, "atoms": 6}, "lowest-entropy-branch"),
    ],
)
def test_the_saved_model_is_the_one_that_was_scored(name, config, kind, tmp_path):
    method_class = METHODS.load(name)
    config = method_class.Config(**method_class.by_scale.get("smoke", {}) | config)
    classifier = build_classifier(own_module(), Preprocessing((SIDE, SIDE)), "cosine")
    method = train(method_class(classifier, Recipe(), config), TASKS, tmp_path)
    save_model(tmp_path / "model", method.deployed, "custom:test")
    loaded = load_model(tmp_path, own_module())
    assert json.loads((tmp_path / "model/model.json").read_text())["head"] == loaded.kind == kind
    assert torch.allclose(loaded(TEST.images()).logits, method.predict(TEST.images()), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "kind"), [("icarl", "nearest-mean"), ("clfas", "lowest-entropy-branch")]
)
def test_a_run_names_its_classifier_and_the_loaded_model_scores_the_same(name, kind, tmp_path):
    labels = torch.arange(48) % 4
    train_set, test_set = (
        torch.utils.data.TensorDataset(patterns(labels, seed=seed), labels) for seed in (0, 1)
    )
    benchmark = {"steps": 1, "corruption_images": 0, "images_per_class": 12, "order_seed": 5}
    config = {"benchmark": benchmark, "training": {"precision": "float32"}}
    result = unswayed.run(
        "cifar100", name, data=(train_set, test_set), scale="smoke", backbone="pooled-cnn",
        config=config, out=tmp_path, device="cpu", quiet=True,
    )  # fmt: skip
    model = unswayed.load_model(tmp_path)
    predicted = [int(model.classes[i]) for i in model(test_set.tensors[0]).logits.argmax(1)]
    accuracy = 100 * (torch.tensor(predicted) == labels).double().mean().item()
    assert json.loads((tmp_path / "results.json").read_text())["classifier"] == kind
    assert result.metrics["final_accuracy"] == pytest.approx(accuracy, abs=0.01)


@pytest.mark.parametrize("method_class", [Podnet, Afc, Clfas])
def test_a_backbone_without_convolutions_is_refused(method_class):
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE**2, 4))
    classifier = build_classifier(module, Preprocessing((SIDE, SIDE)), "linear")
    with pytest.raises(UnswayedError, match="another"):
        method_class(classifier, Recipe(), method_class.Config())


def test_impossible_streams_are_refused():
    with pytest.raises(UnswayedError, match="two or more classes"):
        grown(Clfas, sizes=(2, 3))
    with pytest.raises(UnswayedError, match="exemplars_in_all"):
        grown(Icarl, {"exemplars_in_all": 3})


@pytest.mark.parametrize("name", NAMES)
def test_every_preset_is_valid_and_its_milestones_fall_within_it(name):
    for benchmark in ("cifar100", "imagenet100", "imagenet1000", "pacs"):
        for scale in ("smoke", "small", "paper"):
            recipe = Settings.resolve(benchmark, METHODS.load(name), scale, 0, {}).training
            for own in (recipe, recipe.for_task(1)):
                assert all(milestone < own.epochs for milestone in own.milestones)


def test_icarls_published_schedule_divides_by_five():
    recipe = Settings.resolve("cifar100", Icarl, "paper", 0, {}).training.for_task(1)
    assert [100 * recipe.rate(epoch) for epoch in (48, 49, 63)] == pytest.approx([2, 0.4, 0.08])
