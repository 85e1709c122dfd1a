"""DGR, GFR and ABD against published counts and independently written losses."""

import math
from dataclasses import replace

import pytest
import torch
from streams import CLASSES, SIDE, build, patterns, stream
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.transforms.v2.functional import gaussian_blur

from unswayed.core import Batch, Recipe, Step
from unswayed.errors import UnswayedError
from unswayed.methods.abd import Abd
from unswayed.methods.dgr import Dgr
from unswayed.methods.gfr import FeatureGan, Gfr
from unswayed.methods.parts import inversion
from unswayed.methods.parts.generative import counted_batches
from unswayed.networks.gan import Critic
from unswayed.networks.named import build_classifier
from unswayed.preprocessing import Preprocessing, imagenet_preprocessing

ce = F.cross_entropy


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def on(backbone, method_class, inputs):
    return method_class(
        build_classifier(backbone, inputs, "linear"), Recipe(), method_class.Config()
    )


def in_later_task(method_class, kind):
    """A method whose classifier has moved since it grew, and a batch.

    r is 1/3 in the biased stream's third task, and 1/4 where one class joins three.
    """
    method, first = build(method_class, method_class.by_scale["smoke"]), stream("biased")[0][0]
    labels = torch.arange(6) % 4 if kind == "biased" else torch.full((6,), 3)
    if kind == "biased":
        tasks = [replace(first, index=index) for index in range(3)]
    else:
        last = replace(first, index=1, train=first.train[first.train.labels == 3])
        tasks = [replace(first, classes=CLASSES[:3]), last]
    for task in tasks:
        method.grow(task)
    with torch.no_grad():
        for parameter in method.classifier.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return method, Batch(patterns(labels), labels, torch.arange(6))


class Recorder:
    def descend(self, optimiser, loss, name="loss"):
        self.loss = loss


def assert_step_descends(expected, method, batch):
    step, weights = Recorder(), list(method.classifier.parameters())
    method.step(batch, step)
    assert_close(step.loss, expected)
    assert_close(torch.autograd.grad(step.loss, weights), torch.autograd.grad(expected, weights))


def test_image_networks_have_the_sizes_of_table_11():
    backbone = nn.BatchNorm2d(3)
    assert count(on(backbone, Abd, Preprocessing((28, 28))).generator) == 6_502_019
    assert count(on(backbone, Abd, Preprocessing((32, 32))).generator) == 8_423_939
    mnist, cifar = (on(backbone, Dgr, Preprocessing((side, side))).gan for side in (28, 32))
    assert count(cifar.generator) == 3_584_003
    assert [round(count(gan.critic) / 1e6, 2) for gan in (mnist, cifar)] == [2.76, 2.76]


@pytest.mark.parametrize(
    ("features", "generator", "critic"), [(128, 436_352, 339_467), (512, 633_344, 536_075)]
)
def test_feature_networks_have_the_sizes_of_table_11(features, generator, critic):
    gan, unused_class_head = FeatureGan(features, 512), 513 * 10
    gan.grow(10, 0, 1e-4)
    assert (count(gan.generator), count(gan.critic) + unused_class_head) == (generator, critic)
    assert gan.sample(4, torch.arange(4)).min() < 0


@pytest.mark.parametrize("size", [(28, 28), (8, 8), (17, 35)])
def test_the_written_out_gradient_of_dgrs_critic_is_autograds(size):
    critic, images = Critic((3, *size), 4, last_stride=1), torch.rand(3, 3, *size).requires_grad_()
    (expected,) = torch.autograd.grad(critic(images).sum(), images)
    assert_close(critic.input_gradient(images), expected, atol=1e-8, rtol=1e-4)


@pytest.mark.parametrize(("kind", "r"), [("biased", 1 / 3), ("incremental", 1 / 4)])
def test_dgr_replays_the_old_generator_with_the_old_classifiers_labels(kind, r):
    method, batch = in_later_task(Dgr, kind)
    torch.manual_seed(0)
    replayed = method.gan.sample(6)
    nn.init.normal_(method.gan.generator.project.weight)
    labels = method.teacher(replayed).logits.argmax(1)
    logits = method.classifier(torch.cat([batch.images / 255, replayed])).logits
    expected = r * ce(logits[:6], batch.labels) + (1 - r) * ce(logits[6:], labels)
    torch.manual_seed(0)
    assert_step_descends(expected, method, batch)


def test_dgrs_gan_learns_the_mixture(monkeypatch):
    (method, _), shown = in_later_task(Dgr, "biased"), []
    monkeypatch.setattr(method.gan, "fit", lambda real, step: shown.append(real))
    white = torch.full((900, 3, SIDE, SIDE), 255, dtype=torch.uint8)
    method.fit_generator(Batch(white, torch.zeros(900)), None)
    assert (shown[0] == 1).flatten(1).all(1).float().mean() == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize(("kind", "k", "old"), [("biased", 2, 4), ("incremental", 3, 3)])
def test_gfr_replays_features_and_holds_the_extractor_by_an_unsquared_norm(kind, k, old):
    method, batch = in_later_task(Gfr, kind)
    torch.manual_seed(0)
    labels = torch.randint(old, (6,))
    replayed = method.classifier.head(method.gan.past(torch.randn(6, 200), labels))
    features, logits = method.classifier(batch.images)
    drift = (features - method.teacher(batch.images).features).square().sum().sqrt()
    expected = (ce(logits, batch.labels) + k * ce(replayed, labels)) / (k + 1)
    torch.manual_seed(0)
    assert_step_descends(expected + method.config.distillation * k * drift, method, batch)


def test_gfr_freezes_statistics_after_one_task_and_fits_no_gan_after_the_last():
    method, modes = build(Gfr), []
    for task in stream("biased")[0]:
        method.grow(task)
        modes.append([(phase.name, phase.training) for phase in method.phases(task)])
    assert modes == [[("train", True), ("generator", False)], [("train", False)]]
    rates = [method.gan_rate(epoch) for epoch in (39.9, 40, 80)]
    assert rates == pytest.approx([1e-4, 3e-5, 9e-6])


def test_gfrs_generator_is_held_to_its_past_by_a_summed_square():
    gan = FeatureGan(5, 8)
    gan.grow(2, 0, 1e-4)
    gan.grow(3, 4, 1e-4)
    with torch.no_grad():
        for parameter in gan.critic.parameters():
            parameter.zero_()
        gan.generator.layers[-1].bias += 2
    loss = gan.generator_loss(6, torch.full((6,), 2))
    assert loss.item() == pytest.approx(0.001 * 4 * (6 * 5 * 2**2))


def test_the_feature_gan_learns_each_class():
    torch.manual_seed(0)
    gan, labels = FeatureGan(2, 32), torch.arange(32) % 2
    gan.grow(2, 0, 2e-3)
    centres, step = torch.tensor([[2.0, -2], [-2, 2]]), Step(torch.device("cpu"))
    for _ in range(120):
        gan.fit(centres[labels] + 0.3 * torch.randn(32, 2), step, labels)
    assert torch.equal(torch.cdist(gan.sample(32, labels), centres).argmin(1), labels)


@pytest.mark.parametrize(("kind", "r"), [("biased", 1 / 3), ("incremental", 1 / 4)])
def test_abd_trains_only_the_head_on_dreams_and_distils_through_the_old_head(kind, r):
    method, batch = in_later_task(Abd, kind)
    torch.manual_seed(0)
    images = torch.cat([batch.images / 255, method.generate(6)])
    old, (features, logits) = method.teacher(images), method.classifier(images)
    old_head, head_only = method.teacher.classifier.head, method.classifier.head(features.detach())
    # A softmax of the one new class has nothing to learn.
    local = ce(logits[:6], batch.labels) if kind == "biased" else 0
    real, dreamt = ce(head_only[:6], batch.labels), ce(head_only[6:], old.logits[6:].argmax(1))
    drift = (old_head(features) - old_head(old.features)).square().mean()
    torch.manual_seed(0)
    assert_step_descends(local + (r * real + (1 - r) * dreamt) / 2 + 0.1 * drift, method, batch)


def test_the_classifier_sees_a_dream_as_the_generator_made_it():
    method = on(nn.BatchNorm2d(3), Abd, imagenet_preprocessing(SIDE)).eval()
    torch.manual_seed(0)
    made = method.generator.sample(2)
    torch.manual_seed(0)
    assert_close(method.classifier.normalise(method.generate(2)), made)


def test_inversion_sums_its_four_terms_over_both_kinds_of_batch_norm():
    torch.manual_seed(0)
    maps, vectors = nn.BatchNorm2d(3), nn.BatchNorm1d(3 * 5 * 7)
    for layer in (maps, vectors):
        layer.running_mean.normal_()
        layer.running_var.uniform_(0.5, 2)
    backbone = nn.Sequential(maps, nn.Flatten(), vectors).eval()
    classifier = build_classifier(backbone, Preprocessing((5, 7)), "linear").eval()
    classifier.grow(CLASSES)
    inputs = torch.randn(16, 3, 5, 7)

    def divergence(layer, rows):
        running = Normal(layer.running_mean, layer.running_var.sqrt())
        return kl_divergence(running, Normal(rows.mean(0), rows.std(0, correction=0))).mean()

    pixels = inputs.movedim(1, 3).flatten(0, 2)
    statistics = (divergence(maps, pixels) + divergence(vectors, maps(inputs).flatten(1))) / 2
    logits = classifier.head(backbone(inputs))
    entropy = torch.special.entr(logits.softmax(1).mean(0)).sum()
    roughness = F.mse_loss(inputs, gaussian_blur(inputs, 5, math.sqrt(2)))
    expected = ce(logits / 1000, logits.argmax(1)) + 1 - entropy / math.log(4) + 50 * statistics
    assert_close(inversion.roughness(inputs), roughness)
    assert_close(inversion.inversion_loss(classifier, inputs), expected + roughness / 1000)
    assert not any(layer._forward_pre_hooks for layer in classifier.modules())


def test_imbalance_is_finite_for_a_class_never_predicted_and_for_a_lone_class():
    assert inversion.imbalance(torch.tensor([[500.0, -500]])) == 1
    assert inversion.imbalance(torch.ones(4, 1)).isfinite()


def test_only_abd_can_replay_what_imported_weights_knew():
    task, methods = stream("biased")[0][0], [build(cls) for cls in (Abd, Dgr, Gfr)]
    for method in methods:
        method.classifier.grow(CLASSES)
    methods[0].grow(task)
    assert ([p.name for p in methods[0].phases(task)], methods[0].new_share) == (
        ["dream", "train"],
        0.5,
    )
    for method in methods[1:]:
        with pytest.raises(UnswayedError, match="imported weights"):
            method.grow(task)


def test_abd_refuses_a_backbone_without_batch_norm():
    with pytest.raises(UnswayedError, match="backbone with BatchNorm"):
        on(nn.Conv2d(3, 4, 3), Abd, Preprocessing((SIDE, SIDE)))


@pytest.mark.parametrize(("steps", "shares"), [(2, [4, 4]), (100, [200, 200])])
def test_counted_batches_cover_examples_that_are_sorted_by_class(steps, shares):
    examples = stream("incremental")[0][0].train
    batches = counted_batches(examples[examples.labels.argsort()], 4, steps)
    assert (len(batches), batches.examples.labels.bincount().tolist()) == (steps, shares)
