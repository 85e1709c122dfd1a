"""The closed-form head, on images whose pixels are their features."""

from unittest import mock

import pytest
import torch
from streams import CPU, build, hits, stream, train
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import unswayed
from unswayed.analytic import features
from unswayed.analytic.bias_correction import held_out_errors, suspect_share
from unswayed.analytic.discriminant import Discriminant, Offsets, Shrinkage
from unswayed.analytic.fit import fit
from unswayed.analytic.folds import NO_FOLD, assign_folds
from unswayed.analytic.moments import Moments
from unswayed.analytic.samples import UNMEASURED, Samples
from unswayed.analytic.solver import Tuning
from unswayed.benchmarks.biased_pacs import BiasedPacs
from unswayed.core import Batches, Classifier, Recipe, Task
from unswayed.data.examples import Examples, Pixels
from unswayed.errors import UnswayedError
from unswayed.methods.analytic import Analytic
from unswayed.networks.analytic_head import AnalyticHead
from unswayed.networks.backbone import Backbone
from unswayed.networks.downloads import DownloadError
from unswayed.networks.named import DEFAULT_BACKBONE, new_classifier
from unswayed.networks.saved import load_model, save_model
from unswayed.preprocessing import Overrides, Preprocessing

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


def uncorrected():
    return mock.patch("unswayed.analytic.solver.choose_bias_correction", return_value=0)


def names(count):
    return tuple(map(str, range(count)))


def classifier(imported=0):
    made = Classifier(Backbone([nn.Flatten()]), Preprocessing((SIDE, SIDE)))
    made.grow(names(imported))
    rows = CENTRES[:imported].flatten(1)
    made.head.load_state_dict({"weight": rows, "bias": torch.linspace(0, 1, imported)})
    return made


def embedded(examples):
    return examples.images().flatten(1) / 127.5 - 1


def fitted(data, imported=0, objects=None, training=None, **options):
    head = AnalyticHead(3 * SIDE**2)
    head.grow(max(imported, int(data.labels.max()) + 1))
    head.imported.assign(
        torch.arange(len(head.weight)) < imported, *classifier(imported).head.parameters()
    )
    rows = torch.arange(len(data))
    objects, training = (
        rows if objects is None else objects,
        rows >= 0 if training is None else training,
    )
    return fit(
        head, Samples.plain(embedded(data), data.labels, objects, training), None, Tuning(**options)
    )


def right(head, examples):
    return (head(embedded(examples)).argmax(1) == examples.labels).float()


def learn(parts, folder):
    method = Analytic(classifier(), Recipe(epochs=3), Analytic.Config())
    count = max(int(part.labels.max()) + 1 for part in parts)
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


def test_moments_add_and_subtract():
    data = blobs([20, 13])
    rows = embedded(data).double()
    first, second, extra = (
        Moments.of(rows[s], data.labels[s], 2) for s in map(slice, (0, 25, 3), (25, 33, 9))
    )
    moments = first + extra + second - extra
    assert moments.counts.tolist() == [20, 13]
    pooled = (19 * rows[:20].T.cov() + 12 * rows[20:].T.cov()) / 31
    torch.testing.assert_close(moments.covariance, pooled, atol=1e-7, rtol=0)


def test_discriminant_by_hand():
    discriminant = Discriminant.of(torch.diag(torch.tensor([1.0, 3.0])), 10, Shrinkage(0.5, 2))
    weight, bias = discriminant.rows(torch.tensor([[3.0, 5.0]]))
    assert [*weight[0].tolist(), bias.item()] == pytest.approx([2, 2, -8])
    assert discriminant.noise.item() == pytest.approx((28 / 15) / (1 - 7 / 75))


def test_directions_by_hand():
    plain = torch.tensor([[3.0, 0], [-3, 0]])
    weight, bias = Offsets(torch.tensor([4.0, 1]), plain, plain, torch.ones(2)).directions(10)
    # Each offset's squared length is 9, of which noise explains 10/2.
    assert (weight.tolist(), bias.tolist()) == ([[1.5, 0], [-1.5, 0]], [-6, 6])


def test_any_order_of_tasks_equals_all_at_once(tmp_path):
    data, images = blobs([0, 30, 5, 40, 9, 1], noise=2), blobs([20] * 6, 2, seed=2).images()
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
    whole = learn([data], tmp_path / "whole")
    parts = learn([data[rows] for rows in order.split([1, 33, 51])], tmp_path / "parts")
    torch.testing.assert_close(parts.predict(images), whole.predict(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("count", [20, 200])
def test_the_span_and_float32_sums_give_what_float64_does(count, monkeypatch):
    data, test = blobs([count, count // 2, count], noise=3), embedded(blobs([9] * 3, 3, seed=2))
    monkeypatch.setattr(features, "ROWS_TO_MULTIPLY", 16)
    quick = fitted(data)
    monkeypatch.setattr(
        features.FeatureSpace, "around", lambda *given: features.FeatureSpace.whole(*given[:2])
    )
    plain = fitted(data)
    torch.testing.assert_close(quick.head(test), plain.head(test), atol=2e-3, rtol=2e-3)
    assert torch.equal(quick.answers, plain.answers)


def test_rows_beyond_the_covariances_limit_still_teach_their_class():
    with mock.patch("unswayed.analytic.solver.MOST_FOR_COVARIANCE", 60):
        head = fitted(blobs([30] * 4)).head
    assert right(head, blobs([50] * 4, seed=2)).mean() > 0.95


def test_an_imported_classifier_is_the_same_after_updates_in_any_order(tmp_path):
    data, test = blobs([0, 30, 5, 40, 9, 1], noise=2), embedded(blobs([20] * 6, 2, seed=2))
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))

    def in_updates(*parts):
        learner = unswayed.Learner(weights=folder, backbone=nn.Flatten(), quiet=True, device="cpu")
        for rows in parts:
            learner.learn(TensorDataset(data[rows].images(), data[rows].labels))
        logits = learner.classifier.head(test)
        return {name: logits[:, label] for label, name in enumerate(learner.classes)}

    save_model(folder := tmp_path / "imported", classifier(imported=3), "custom:flatten")
    parts, whole = in_updates(*order.split([1, 33, 51])), in_updates(order)
    torch.testing.assert_close(parts, whole, atol=1e-4, rtol=1e-4)


def test_folds_by_hand():
    labels, objects = torch.tensor([[0, 1, 0, 0, 1, 1, 0], [7, 3, 7, 2, 2, 5, 9]])
    training = torch.tensor([1, 1, 0, 1, 1, 1, 0]).bool()
    assert assign_folds(labels, objects, training, 5).tolist() == [0, 0, 0, 1, 1, 1, NO_FOLD]


def test_no_answer_comes_from_a_head_that_saw_the_object():
    scenes = blobs([93], noise=2)
    data = Examples.of(scenes.images().repeat(3, 1, 1, 1), (torch.arange(93) % 3).repeat(3))
    leaky, grouped = (fitted(data, objects=o) for o in (None, torch.arange(93).repeat(3)))
    assert (leaky.answers == data.labels).float().mean() > 0.7
    assert 0.2 < (grouped.answers == data.labels).float().mean() < 0.47
    assert grouped.head(embedded(blobs([200], 2, seed=2))).softmax(1).amax(1).mean() < 0.45


def test_a_class_of_one_object_is_not_measured():
    found = fitted(blobs([4, 3]), objects=torch.tensor([0, 1, 2, 3, 4, 4, 4]))
    assert found.answers.tolist() == [0] * 4 + [UNMEASURED] * 3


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
        sums = Moments.of(features[:100], labels[:100], 2)
        shrinkage = Shrinkage(0.5, float(sums.covariance.diagonal().mean()))
        discriminant = Discriminant.of(sums.covariance, sums.dof, shrinkage)
        plain = sums.means - sums.means.mean(0)
        offsets = Offsets(sums.means.mean(0), plain, plain @ discriminant.precision, sums.counts)
        errors = held_out_errors(discriminant, sums.covariance, offsets)
        for correction in (0, 17):
            rows = offsets.directions(discriminant.noise, correction)
            wrong = F.linear(features, *rows).argmax(1) != labels
            measured.append(wrong[100:].double().mean())
            # These margins are normal, so the logistic tail is exchanged for theirs.
            estimated.append(torch.special.ndtr(errors(correction).logit() / 1.814).mean())
    estimated, measured = (torch.stack(e).view(-1, 2).mean(0) for e in (estimated, measured))
    assert measured[1] > measured[0] + 0.05
    torch.testing.assert_close(estimated, measured, atol=0.025, rtol=0)


def test_the_bias_correction_mends_conflicting_images_in_any_order_of_parts(tmp_path):
    data, conflicting, aligned = styled(60, 0.95), styled(200, 0, seed=2), styled(200, 1, seed=3)
    with uncorrected():
        plain = learn([data], tmp_path / "plain")
    whole = learn([data], tmp_path / "whole")
    assert 1 - hits(whole, conflicting).mean() < 0.75 * (1 - hits(plain, conflicting).mean())
    assert hits(whole, aligned).mean() >= hits(plain, aligned).mean() - 0.01
    parts = learn([data[230:], data[:7], data[7:230]], tmp_path / "parts")
    images = conflicting.images()
    torch.testing.assert_close(parts.predict(images), whole.predict(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("case", ["unbiased", "fully biased", "wrong labels"])
def test_the_bias_correction_does_no_harm(case, tmp_path):
    data, test = (styled(n, 0.25 if case == "unbiased" else 1, seed=n) for n in (60, 500))
    if case == "wrong labels":  # which make the class itself look like a shortcut
        data = Examples.of(data.images(), torch.cat([data.labels[:40].roll(1), data.labels[40:]]))
    with uncorrected():
        plain = learn([data], tmp_path / "plain")
    assert hits(learn([data], tmp_path / "own"), test).mean() >= hits(plain, test).mean() - 0.01


def test_a_folder_solved_without_the_bias_correction_is_kept_until_its_next_update(tmp_path):
    def new_learner():
        return unswayed.Learner(backbone=nn.Flatten(), size=SIDE, quiet=True, device="cpu")

    def dataset(examples):
        return TensorDataset(examples.images(), examples.labels)

    data, images = styled(60, 0.95), styled(20, 0, seed=2).images()
    earlier, at_once = new_learner(), new_learner()
    with uncorrected():
        earlier.learn(dataset(data[40:]))
    earlier.save(tmp_path)
    opened = unswayed.Learner.load(tmp_path, backbone=nn.Flatten(), quiet=True, device="cpu")
    assert opened.predict(images) == earlier.predict(images)
    opened.learn(dataset(data[:40]))
    at_once.learn(dataset(data))
    logits = [learner.classifier(images).logits for learner in (opened, at_once)]
    torch.testing.assert_close(*logits, atol=1e-3, rtol=1e-3)


def test_the_bias_correction_on_biased_pacs(shared, tmp_path):
    """At half the usual size, where it mends about a fifth of the errors."""
    config = BiasedPacs.Config(bias=0.9, size=112, test_images=420)
    pacs = BiasedPacs(config, shared("data/pacs"))
    try:
        pretrained = new_classifier(DEFAULT_BACKBONE, Overrides(size=config.size))
    except DownloadError as error:
        pytest.skip(str(error))
    method = train(Analytic(pretrained, Recipe(), Analytic.Config()), pacs.tasks[:1], tmp_path)
    labels = pacs.test.labels
    with torch.no_grad():
        embeddings, logits = method.classifier(pacs.test.images())
    with uncorrected():
        method.solve()
    plain = method.classifier.head(embeddings)
    conflicting = pacs.test.known_groups != labels % 4
    before, after = ((scores.argmax(1) != labels).float() for scores in (plain, logits))
    assert after[conflicting].sum() <= 0.9 * before[conflicting].sum()
    assert after[~conflicting].mean() <= before[~conflicting].mean() + 0.02


def test_small_classes_lose_nothing_when_others_are_large(tmp_path):
    test = blobs([0] * 20 + [50] * 20, noise=2, seed=2)
    data = blobs([3] * 20 + [3] * 20, noise=2), blobs([200] * 20, noise=2, seed=3)
    among_equals = hits(learn(data[:1], tmp_path / "equal"), test).mean()
    assert hits(learn(data, tmp_path / "unequal"), test).mean() >= among_equals > 0.3


def test_a_class_that_grows_takes_nothing_from_the_others():
    gains = []
    for seed in range(8):
        test = blobs([0, 200, 200, 200], noise=3, seed=100 + seed)
        small = blobs([8] * 4, noise=3, seed=seed)
        grown = blobs([300], noise=3, seed=50 + seed)
        both = Examples.of(
            torch.cat([small.images(), grown.images()]), torch.cat([small.labels, grown.labels])
        )
        gains.append(right(fitted(both).head, test).mean() - right(fitted(small).head, test).mean())
    assert torch.stack(gains).mean() > -0.03


def test_the_backbone_is_frozen(tmp_path):
    (task, _), _ = stream("incremental", per_task=17)
    method = build(Analytic)
    with torch.no_grad():
        expected = method.classifier.eval().backbone(
            method.classifier.normalise(task.train.images())
        )
    train(method, [task], tmp_path)
    torch.testing.assert_close(method.embeddings, expected.half())
    torch.testing.assert_close(method.classifier(task.train.images()).features, expected)


@pytest.mark.parametrize("imported", [0, 2])
def test_held_out_rows_are_answered_as_if_never_given(imported):
    data = blobs([30] * 4, noise=3)
    out = torch.arange(len(data)) % 5 == 0
    expected = fitted(data[~out], imported).head(embedded(data[out])).argmax(1)
    assert torch.equal(fitted(data, imported, training=~out).answers[out], expected)


def test_two_images_a_class_measure_each_other():
    data = blobs([2] * 8)
    assert torch.equal(fitted(data).answers, data.labels)


def test_before_any_training_image_an_imported_classifier_is_itself():
    data = blobs([9] * 3)
    head = fitted(data, imported=3, training=data.labels < 0).head
    expected = classifier(imported=3)(data.images()).logits
    torch.testing.assert_close(head(embedded(data)).softmax(1), expected.softmax(1))


@pytest.mark.parametrize("counts", [[0, 0, 0, 0, 60], [0, 0, 0, 0, 60, 60], [60, 3, 0, 0, 60, 60]])
def test_imported_classes_survive_new_ones(counts):
    head = fitted(blobs(counts), imported=4).head
    assert right(head, blobs([50] * len(counts), seed=2)).view(-1, 50).mean(1).min() >= 0.9
    test = blobs([50] * 6, noise=4)
    unseen = [c for c in range(4) if counts[c] < 60]
    ranked, original = head(embedded(test)), classifier(imported=4)(test.images()).logits
    assert torch.equal(ranked[:, unseen].argmax(1), original[:, unseen].argmax(1))


def test_images_of_imported_classes_correct_them():
    train_set, test = blobs([40, 40]), blobs([40, 40], seed=2)
    swapped = [Examples.of(part.images(), 1 - part.labels) for part in (train_set, test)]
    assert right(fitted(swapped[0], imported=2).head, swapped[1]).mean() >= 0.95


def test_caution_trades_new_classes_for_imported_ones():
    data, test = blobs([0, 0, 50], noise=2), embedded(blobs([50] * 3, noise=2, seed=2))
    bold, careful = ((fitted(data, 2, caution=c).head(test).argmax(1) == 2).sum() for c in (0, 2))
    assert bold > careful


@pytest.mark.parametrize(("imported", "each"), [(0, 3), (0, 10), (0, 100), (2, 10), (2, 100)])
def test_confidence_matches_accuracy_on_new_images(imported, each):
    gaps = []
    for seed in range(8 if each < 100 else 1):
        head = fitted(blobs([0] * imported + [each] * 6, noise=3, seed=seed), imported).head
        test = blobs([0] * imported + [100] * 6, noise=3, seed=50 + seed)
        gaps.append(head(embedded(test)).softmax(1).amax(1).mean() - right(head, test).mean())
    assert abs(torch.stack(gaps).mean()) < (0.04 if each > 3 else 0.1)


def test_a_saved_model_scores_the_same(tmp_path):
    method, images = learn([blobs([9, 9, 30])], tmp_path), blobs([5] * 3).images()
    save_model(tmp_path / "model", method.deployed, "custom:flatten")
    loaded = load_model(tmp_path / "model", backbone=nn.Flatten())
    assert torch.equal(loaded(images).logits, method.predict(images))


def test_runs_on_a_benchmark_and_refuses_debiasing(tmp_path):
    options = {"scale": "smoke", "quiet": True, "device": "cpu"}
    assert unswayed.run("biased-mnist", "analytic", out=tmp_path / "a", **options).report.exists()
    with pytest.raises(UnswayedError, match="cannot use shape-texture debiasing"):
        unswayed.run("biased-mnist", "analytic", out=tmp_path / "b", debias=True, **options)
    assert not (tmp_path / "b").exists()
