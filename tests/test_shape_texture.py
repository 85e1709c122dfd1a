"""CCIL's loss, its exemplars, and the debiasing add-on."""

import math
from dataclasses import replace

import pytest
import torch
from PIL import Image
from streams import build, hits, stream, train
from torch.nn import functional as F

from unswayed.core import Batch, Debiasing, Task
from unswayed.methods.ccil import Ccil
from unswayed.methods.finetune import Finetune
from unswayed.methods.parts.exemplars import Exemplars, herd
from unswayed.methods.shape_texture import ShapeTexture


def batch_of(labels, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return Batch(
        torch.randint(256, (len(labels), 3, 8, 8), generator=generator).byte(), torch.tensor(labels)
    )


def at_50_plus_10(method_class, config=None, **options):
    method, (tasks, _) = build(method_class, config, **options), stream("incremental")
    for task, count in zip(tasks, (50, 60), strict=True):
        method.grow(replace(task, classes=tuple(map(str, range(count)))))
    method.classifier.head.weight.data.normal_(std=3)
    return method.train()


def test_ccil_loss_term_by_term():
    method = at_50_plus_10(Ccil)
    new, old = batch_of([50, 59, 53]), batch_of([3, 49, 55, 0], seed=1)

    def divergence(batch):
        teacher = (method.teacher(batch.images).logits / 2).softmax(1)
        student = (method.classifier(batch.images).logits[:, :50] / 2).softmax(1)
        return (teacher * (teacher / student).log()).sum(1).mean()

    expected = F.cross_entropy(method.classifier(new.images).logits[:, 50:], new.labels - 50)
    expected += F.cross_entropy(method.classifier(old.images).logits, old.labels)
    expected += 5.22 * (divergence(new) + divergence(old))
    assert divergence(new) > 0.1
    assert method.objective(new._replace(replay=old)).item() == pytest.approx(
        expected.item(), rel=2e-4
    )


@pytest.mark.parametrize(("debiasing", "sizes"), [({}, [6, 4]), ({"in_replay": True}, [6, 8])])
def test_pairs_share_a_forward_pass_and_replay_has_its_own(debiasing, sizes):
    method, seen = at_50_plus_10(ShapeTexture, debiasing=debiasing), []
    method.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    new, old = batch_of([50, 59, 53]), batch_of([3, 49, 55, 0], seed=1)
    method.objective(new._replace(replay=old))
    assert [len(images) for images in seen] == sizes
    assert seen[0][:3].equal(new.images / 255)
    assert (seen[0][3:] - new.images / 255).abs().mean() > 0.02
    assert seen[1][:4].equal(old.images / 255)


def test_self_distillation_reaches_only_the_new_classes():
    gradients = []
    for gamma in (0, 100):
        method = at_50_plus_10(ShapeTexture, debiasing={"gamma": gamma})
        loss = method.objective(batch_of([50, 59, 53]))
        gradients.append(torch.autograd.grad(loss, method.classifier.head.weight)[0])
    torch.testing.assert_close(gradients[0][:50], gradients[1][:50])
    assert (gradients[0][50:] - gradients[1][50:]).abs().max() > 1e-3


def debiasing(**config):
    return Debiasing(Debiasing.Config(**config), (8, 8))


def test_self_distillation_is_the_bhattacharyya_distance():
    logits = (3 * torch.randn(8, 5, generator=torch.Generator().manual_seed(0))).requires_grad_()
    natural, stylised = (logits / 2).softmax(1).chunk(2)
    bracket = -2 * (natural * stylised).sqrt().sum(1).log().mean()
    expected, found = 0.01 * 4 / (2 * 5) * bracket, debiasing().self_distillation(logits)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(1000 * v, logits) for v in (found, expected)))


def test_self_distillation_in_the_direction_of_equation_3():
    logits = torch.tensor([[0.8, 0.2], [0.2, 0.8]]).log()
    found = debiasing(direction="equation", temperature=1, gamma=1).self_distillation(logits)
    assert found == pytest.approx(2 * (0.8 * math.log(1.6) + 0.2 * math.log(0.4)) / 4)


def test_b3_gives_stylised_rows_a_fifth_of_their_styles_label():
    settings = {"styles": "batch", "style_label_share": 0.2, "gamma": 0}
    method, seen = at_50_plus_10(Finetune, debiasing=settings), []
    method.classifier.register_forward_hook(lambda *call: seen.append(call[2].logits))
    batch = batch_of([50, 59, 53])
    assert method.debiasing.styles(batch, None).equal(batch.images[[2, 0, 1]])
    found, (natural, stylised) = method.objective(batch), seen[0].chunk(2)
    mixed = 0.8 * F.cross_entropy(stylised, batch.labels)
    mixed += 0.2 * F.cross_entropy(stylised, torch.tensor([53, 50, 59]))
    torch.testing.assert_close(found, (F.cross_entropy(natural, batch.labels) + mixed) / 2)


def test_where_styles_come_from(tmp_path):
    new, old = batch_of([0, 1]), batch_of([2, 3, 4], seed=1)
    assert debiasing().styles(new, old).equal(old.images[:2])
    assert debiasing().styles(new, None).equal(new.images.flip(0))
    assert debiasing(styles="batch").styles(new, old).equal(new.images.flip(0))
    Image.new("RGB", (30, 20), (9, 9, 9)).save(tmp_path / "painting.png")
    assert (debiasing(styles="paintings", paintings=tmp_path).styles(new, old) == 9).all()


def test_herding_tracks_the_mean_rather_than_picking_the_nearest():
    features = F.normalize(torch.tensor([[1, 0.1], [1, 0.2], [1, 0.3], [1, -0.9]]))
    assert herd(features, 4).tolist() == [0, 1, 3, 2]


@pytest.mark.parametrize("selection", ["random", "herding"])
def test_a_class_of_two_images_keeps_both_once(selection):
    method, (tasks, _) = build(Ccil), stream("incremental")
    task = Task(0, ("a", "b"), tasks[0].train[torch.tensor([1, 3, *range(0, 64, 2)])])
    method.grow(task)
    memory = Exemplars(Exemplars.Config(selection=selection))
    memory.grow(task)
    memory.choosing(task, method.eval().classifier).run()
    kept = memory.examples(task)
    assert sorted(kept.rows[kept.labels == 1].tolist()) == [1, 3]
    assert len(kept.rows.unique()) == 22
    assert kept.labels.equal(kept.rows % 2)


def test_a_fixed_total_is_shared_among_the_classes(tmp_path):
    tasks, _ = stream("incremental")
    method = train(build(Ccil, {"exemplars_in_all": 14}), tasks, tmp_path)
    assert method.exemplars.examples(tasks[1]).labels.bincount().tolist() == [3] * 4


def test_ccil_keeps_old_classes_that_finetuning_loses(tmp_path):
    tasks, test = stream("incremental")
    # λ = 20 presumes a mean over 50 old classes. Over two it would freeze the network.
    ccil, finetune = (
        train(build(m, config, epochs=20, head="cosine"), tasks, tmp_path / m.__name__)
        for m, config in ((Ccil, {"distillation": 1}), (Finetune, {}))
    )
    assert hits(ccil, test[test.labels < 2]).mean() > 0.9
    assert hits(ccil, test[test.labels >= 2]).mean() > 0.9
    assert hits(finetune, test[test.labels < 2]).mean() < 0.5


def test_dropping_the_last_batch_gives_both_arms_equal_steps():
    (task, _), _ = stream("incremental")
    size = len(task.train) // 2 - 1

    def steps(method_class, **recipe):
        method = build(method_class, batch_size=size, epochs=1, **recipe)
        method.grow(task)
        return len(method.batches(task))

    assert (steps(Ccil), steps(Ccil, drop_last=True), steps(ShapeTexture)) == (3, 2, 2)
