"""The closed-form head, on images whose pixels are their features."""

import copy
from unittest import mock

import pytest
import torch
from streams import CPU, build, hits, stream, train
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import unswayed
from unswayed.benchmarks.biased_pacs import BiasedPacs
from unswayed.core import Batches, Classifier, Recipe, Task
from unswayed.data.examples import Examples, Pixels
from unswayed.errors import UnswayedError
from unswayed.methods.analytic import Analytic
from unswayed.methods.parts.discount import held_out_errors, suspect_share
from unswayed.methods.parts.discriminant import Discriminant
from unswayed.methods.parts.moments import Moments
from unswayed.networks.backbone import Backbone
from unswayed.networks.named import DEFAULT_BACKBONE, new_classifier
from unswayed.networks.saved import load_model, save_model
from unswayed.preprocessing import Preprocessing

SIDE = 4
CENTRES = torch.randn(40, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))


def blobs(counts, noise=0.6, seed=1):
    """`counts[c]` images around the centre of class c."""
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    scatter = torch.randn(len(labels), 3, SIDE, SIDE, generator=torch.Generator().manual_seed(seed))
    pixels = 127.5 + 20 * (CENTRES[labels] + noise * scatter)
    return Examples.of(pixels.clamp(0, 255).byte(), labels)


def styled(count, bias, seed=1):
    """Four classes, and a stronger style that is the class's own in a share `bias` of images."""
    labels, place = torch.arange(4).repeat(count), torch.arange(count).repeat_interleave(4)
    styles = torch.where(place < bias * count, labels, (labels + 1 + place % 3) % 4)
    scatter = torch.randn(len(labels), 3, SIDE, SIDE, generator=torch.Generator().manual_seed(seed))
    pixels = 127.5 + 20 * (0.6 * CENTRES[labels] + CENTRES[10 + styles] + 0.8 * scatter)
    return Examples.of(pixels.clamp(0, 255).byte(), labels)


def undiscounted():
    return mock.patch("unswayed.methods.analytic.choose_discount", return_value=0)


def names(count):
    return tuple(map(str, range(count)))


def classifier(imported=0):
    made = Classifier(Backbone([nn.Flatten()]), Preprocessing((SIDE, SIDE)))
    made.grow(names(imported))
    rows = CENTRES[:imported].flatten(1)
    made.head.load_state_dict({"weight": rows, "bias": torch.linspace(0, 1, imported)})
    return made


def learn(parts, folder, imported=0, **config):
    method = Analytic(classifier(imported), Recipe(epochs=3), Analytic.Config(**config))
    count = max(imported, *(int(part.labels.max()) + 1 for part in parts))
    return train(method, [Task(i, names(count), part) for i, part in enumerate(parts)], folder)


def test_plain_batches_give_each_image_once_in_order_and_uncropped():
    class Uncropped(Pixels):
        def read(self, requests, device):
            requests = list(requests)
            assert {request.seed for request in requests} == {None}
            return super().read(requests, device)

    examples = Examples.of(Uncropped(blobs([5]).images()), torch.zeros(5))
    batches = Batches(examples, 2, epochs=1, plain=True).iterate(0, 0, CPU.device)
    assert [batch.positions.tolist() for batch in batches] == [[0, 1], [2, 3], [4]]


def test_statistics_count_each_image_once(tmp_path):
    data = blobs([20, 13])
    moments = learn([data], tmp_path, imported=1).moments["unit"]
    units = F.normalize(data.images().flatten(1).double() - 127.5)
    assert moments.counts.tolist() == [20, 13]
    pooled = (19 * units[:20].T.cov() + 12 * units[20:].T.cov()) / 31
    torch.testing.assert_close(moments.covariance, pooled, atol=1e-7, rtol=0)


def test_discriminant_by_hand():
    discriminant = Discriminant.of(torch.diag(torch.tensor([1.0, 3.0])), 10, shrinkage=0.5)
    weight, bias = discriminant.rows(torch.tensor([[3.0, 5.0]]))
    assert [*weight[0].tolist(), bias.item()] == pytest.approx([2, 2, -8])
    assert discriminant.noise.item() == pytest.approx((28 / 15) / (1 - 7 / 75))


def test_directions_by_hand():
    means, counts = torch.tensor([[7.0, 1], [1, 1]]), torch.tensor([1, 1])
    weight, bias = Discriminant(torch.eye(2), noise=torch.tensor(10)).directions(means, counts)
    # Each offset's squared length is 9, of which noise explains 10/2.
    assert (weight.tolist(), bias.tolist()) == ([[1.5, 0], [-1.5, 0]], [-6, 6])


@pytest.mark.parametrize("imported", [0, 3])
def test_any_order_of_parts_equals_all_at_once(imported, tmp_path):
    data, images = blobs([0, 30, 5, 40, 9, 1], noise=2), blobs([20] * 6, 2, seed=2).images()
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
    whole = learn([data], tmp_path / "whole", imported)
    parts = learn([data[rows] for rows in order.split([1, 33, 51])], tmp_path / "parts", imported)
    torch.testing.assert_close(parts.predict(images), whole.predict(images), atol=1e-4, rtol=1e-4)


def test_suspect_share_by_hand():
    covariance, wide, narrow = torch.diag(torch.tensor([3.0, 1])), *torch.eye(2)[:, None]
    # Along a deviation the variance is 10/4 − 4/8.
    assert suspect_share(covariance, 8, wide) == pytest.approx(1 / 3)
    assert suspect_share(covariance, 8, narrow) == 0
    assert suspect_share(covariance, 8, 0 * wide) == suspect_share(0 * covariance, 8, wide) == 0


def test_estimated_errors_match_new_images_with_more_dimensions_than_images():
    torch.manual_seed(0)
    scales, centres = torch.arange(1, 201) ** -0.4, 0.03 * torch.randn(2, 200)
    labels, estimated, measured = torch.arange(4000) % 2, [], []
    for _ in range(20):
        features = (centres[labels] + scales * torch.randn(4000, 200)).double()
        sums = Moments(200)
        sums.grow_to(2)
        sums.add(features[:100], labels[:100])
        discriminant = Discriminant.of(sums.covariance, sums.freedom, 0.5)
        offsets = sums.means - sums.means.mean(0)
        errors = held_out_errors(discriminant, sums.covariance, offsets, sums.counts)
        for discount in (0, 17):
            rows = discriminant.directions(sums.means, sums.counts, discount)
            wrong = F.linear(features, *rows).argmax(1) != labels
            measured.append(wrong[100:].double().mean())
            # These margins are normal, so the logistic tail is exchanged for theirs.
            estimated.append(torch.special.ndtr(errors(discount).logit() / 1.814).mean())
    estimated, measured = (torch.stack(e).view(-1, 2).mean(0) for e in (estimated, measured))
    assert measured[1] > measured[0] + 0.05
    torch.testing.assert_close(estimated, measured, atol=0.025, rtol=0)


def test_the_discount_mends_conflicting_images_in_any_order_of_parts(tmp_path):
    data, conflicting, aligned = styled(60, 0.95), styled(200, 0, seed=2), styled(200, 1, seed=3)
    with undiscounted():
        plain = learn([data], tmp_path / "plain")
    whole = learn([data], tmp_path / "whole")
    assert 1 - hits(whole, conflicting).mean() < 0.75 * (1 - hits(plain, conflicting).mean())
    assert hits(whole, aligned).mean() >= hits(plain, aligned).mean() - 0.01
    parts = learn([data[230:], data[:7], data[7:230]], tmp_path / "parts")
    images = conflicting.images()
    torch.testing.assert_close(parts.predict(images), whole.predict(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("case", ["unbiased", "fully biased", "wrong labels"])
def test_the_discount_does_no_harm(case, tmp_path):
    data, test = (styled(n, 0.25 if case == "unbiased" else 1, seed=n) for n in (60, 500))
    if case == "wrong labels":  # which make the class itself look like a shortcut
        data = Examples.of(data.images(), torch.cat([data.labels[:40].roll(1), data.labels[40:]]))
    with undiscounted():
        plain = learn([data], tmp_path / "plain")
    assert hits(learn([data], tmp_path / "own"), test).mean() >= hits(plain, test).mean() - 0.01


def test_a_folder_solved_without_the_discount_is_kept_until_its_next_update(tmp_path):
    def new_learner():
        return unswayed.Learner(backbone=nn.Flatten(), size=SIDE, quiet=True, device="cpu")

    def dataset(examples):
        return TensorDataset(examples.images(), examples.labels)

    data, images = styled(60, 0.95), styled(20, 0, seed=2).images()
    earlier, at_once = new_learner(), new_learner()
    with undiscounted():
        earlier.learn(dataset(data[40:]))
    earlier.save(tmp_path)
    opened = unswayed.Learner.load(tmp_path, backbone=nn.Flatten(), quiet=True, device="cpu")
    assert opened.predict(images) == earlier.predict(images)
    opened.learn(dataset(data[:40]))
    at_once.learn(dataset(data))
    logits = [learner.classifier(images).logits for learner in (opened, at_once)]
    torch.testing.assert_close(*logits, atol=1e-3, rtol=1e-3)


def test_the_discount_on_biased_pacs(shared, tmp_path):
    """At half the usual size, where it mends about a fifth of the errors."""
    config = BiasedPacs.Config(bias=0.9, size=112, test_images=420)
    pacs = BiasedPacs(config, shared("data/pacs"))
    try:
        pretrained = new_classifier(DEFAULT_BACKBONE, config.size)
    except UnswayedError as error:
        pytest.skip(str(error))
    method = train(Analytic(pretrained, Recipe(), Analytic.Config()), pacs.tasks[:1], tmp_path)
    labels = pacs.test.labels
    with torch.no_grad():
        features, logits = method.classifier(pacs.test.images())
    with undiscounted():
        plain = method.scores_without(features, labels, torch.zeros_like(labels, dtype=torch.bool))
    conflicting = pacs.test.known_groups != labels % 4
    before, after = ((scores.argmax(1) != labels).float() for scores in (plain, logits))
    assert after[conflicting].sum() <= 0.9 * before[conflicting].sum()
    assert after[~conflicting].mean() <= before[~conflicting].mean() + 0.02


def test_small_classes_lose_nothing_when_others_are_large(tmp_path):
    test = blobs([0] * 20 + [50] * 20, noise=2, seed=2)
    data = blobs([3] * 20 + [3] * 20, noise=2), blobs([200] * 20, noise=2, seed=3)
    among_equals = hits(learn(data[:1], tmp_path / "equal"), test).mean()
    assert hits(learn(data, tmp_path / "unequal"), test).mean() >= among_equals > 0.3


def test_the_backbone_is_frozen_and_the_observer_sees_its_features(tmp_path):
    (task, _), _ = stream("incremental", per_task=17)
    method, seen = build(Analytic), {}
    before = copy.deepcopy(method.classifier).eval()
    method.observer = lambda at, features: seen.update(zip(at.tolist(), features, strict=True))
    train(method, [task], tmp_path)
    expected = before.backbone(before.normalise(task.train.images()))
    torch.testing.assert_close(torch.stack([seen[i] for i in range(17)]), expected)
    torch.testing.assert_close(method.classifier(task.train.images()).features, expected)


@pytest.mark.parametrize("imported", [0, 2])
def test_scores_without_equal_never_having_learned(imported, tmp_path):
    data = blobs([30] * 4)
    out = torch.arange(len(data)) % 5 == 0
    method = learn([data], tmp_path / "all", imported)
    features, logits = method.classifier(data.images())
    expected = learn([data[~out]], tmp_path / "rest", imported).predict(data.images())
    scores = method.scores_without(features, data.labels, out)
    torch.testing.assert_close(scores, expected, atol=1e-3, rtol=1e-4)
    assert torch.equal(method.predict(data.images()), logits)


def test_scores_without_rounded_features_down_to_one_image_a_class(tmp_path):
    data = blobs([2] * 8)
    method, out = learn([data], tmp_path), torch.arange(16) % 2 == 0
    rounded = method.classifier(data.images()).features.half().float()
    assert torch.equal(method.scores_without(rounded, data.labels, out).argmax(1), data.labels)


def test_before_any_update_an_imported_classifier_is_itself():
    data, original = blobs([9] * 5), classifier(imported=3)
    features, logits = original(data.images())
    method = Analytic(original, Recipe(), Analytic.Config())
    scores = method.scores_without(features, data.labels, torch.zeros(45, dtype=torch.bool))
    for own in (scores, method.predict(data.images())):
        torch.testing.assert_close(own.softmax(1), logits.softmax(1))


@pytest.mark.parametrize("counts", [[0, 0, 0, 0, 60], [0, 0, 0, 0, 60, 60], [60, 3, 0, 0, 60, 60]])
def test_imported_classes_survive_new_ones(counts, tmp_path):
    method = learn([blobs(counts)], tmp_path, imported=4)
    test = blobs([50] * len(counts), seed=2)
    assert hits(method, test).view(-1, 50).mean(1).min() >= 0.9
    images = blobs([50] * 6, noise=4).images()
    unseen = [c for c in range(4) if counts[c] < 60]
    ranked, original = method.predict(images), classifier(imported=4)(images).logits
    assert torch.equal(ranked[:, unseen].argmax(1), original[:, unseen].argmax(1))


def test_images_of_imported_classes_correct_them(tmp_path):
    train_set, test = blobs([40, 40]), blobs([40, 40], seed=2)
    swapped = [Examples.of(part.images(), 1 - part.labels) for part in (train_set, test)]
    assert hits(learn(swapped[:1], tmp_path, imported=2), swapped[1]).mean() >= 0.95


def test_caution_trades_new_classes_for_imported_ones(tmp_path):
    data, images = blobs([0, 0, 50], noise=2), blobs([50] * 3, noise=2, seed=2).images()
    bold, careful = (learn([data], tmp_path / str(c), 2, caution=c) for c in (0, 2))
    claimed = [(method.predict(images).argmax(1) == 2).sum() for method in (bold, careful)]
    assert claimed[0] > claimed[1]


@pytest.mark.parametrize("imported", [0, 2])
def test_calibration_matches_confidence_to_accuracy(imported, tmp_path):
    counts = [0] * imported + [10] * 6
    method = learn([blobs(counts, noise=3)], tmp_path, imported)
    test = blobs([10 * count for count in counts], noise=3, seed=2)
    features, before = method.classifier(test.images())
    for _ in range(2):
        scores = method.scores_without(features, test.labels, torch.zeros(600, dtype=torch.bool))
        method.calibrate(scores, test.labels)
    confidence, predicted = method.predict(test.images()).softmax(1).max(1)
    assert torch.equal(predicted, before.argmax(1))
    assert abs(confidence.mean() - (predicted == test.labels).float().mean()) < 0.04


def test_a_saved_model_scores_the_same(tmp_path):
    method, images = learn([blobs([0, 0, 30])], tmp_path, imported=2), blobs([5] * 3).images()
    save_model(tmp_path / "model", method.deployed, "custom:flatten")
    loaded = load_model(tmp_path / "model", backbone=nn.Flatten())
    assert torch.equal(loaded(images).logits, method.predict(images))


def test_runs_on_a_benchmark_and_refuses_debiasing(tmp_path):
    options = {"scale": "smoke", "quiet": True, "device": "cpu"}
    assert unswayed.run("biased-mnist", "analytic", out=tmp_path / "a", **options).report.exists()
    with pytest.raises(UnswayedError, match="cannot use shape-texture debiasing"):
        unswayed.run("biased-mnist", "analytic", out=tmp_path / "b", debias=True, **options)
    assert not (tmp_path / "b").exists()
