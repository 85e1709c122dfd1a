"""Every method on two processes. One pair of processes serves each group of tests."""

from functools import partial

import pytest
import torch
from streams import CPU, build, hits, stream, train
from test_contract import CASES, Case, kinds
from torch import nn

from unswayed import Method, UnswayedError, storage
from unswayed.core import Batches, ranks
from unswayed.evaluation.predictor import Predictor
from unswayed.evaluation.robustness import generated_errors
from unswayed.experiment.launch import launch

pytestmark = pytest.mark.xdist_group("replicas")

# The others draw noise for each image, and each process draws its own.
WITHOUT_NOISE = {
    name: {}
    for name in (
        "finetune", "joint", "er", "der", "derpp", "hal", "lwf", "ewc", "lff", "ccil", "icarl",
        "lucir", "mnemonics", "clfas", "analytic",
    )
} | {
    "podnet": {"brightness": 0},
    "afc": {"brightness": 0},
    "unswayed": {"recolouring": 0},
}  # fmt: skip


class FrozenNorm(nn.BatchNorm2d):
    def train(self, mode=True):
        return super().train(False)


class Tally(Method):
    """Counts labels, as a user's method might, with or without a thought for other processes."""

    gathered = staticmethod(ranks.joined)

    def grow(self, task):
        super().grow(task)
        self.register_buffer("tally", torch.zeros(4, dtype=torch.long))

    def step(self, batch, step):
        self.tally += self.gathered(batch.labels).bincount(minlength=4)
        super().step(batch, step)


class CarelessTally(Tally):
    gathered = staticmethod(torch.clone)


def with_frozen_norms(name, folder):
    case = Case(name, WITHOUT_NOISE[name], kinds(name)[-1])
    method = case.build(optimiser="sgd", learning_rate=0.05)
    for layer in method.modules():
        if type(layer) is nn.BatchNorm2d:
            layer.__class__ = FrozenNorm
    return train(method, case.stream(per_task=32)[0], folder / name).state_dict()


def scores(folder):
    tasks, test = stream("biased")
    method = train(build(Method, epochs=1, optimiser="sgd"), tasks[:1], folder / "scored")

    def measure():
        errors = generated_errors(Predictor(method.predict, CPU), test[:4])
        return hits(method, test[:33]).tolist(), hits(method, test[:1]).tolist(), errors

    shared = measure()
    with ranks.alone():
        return shared, measure()


def work(folder):
    found = {"digests": {}, "scores": scores(folder)}
    for case in CASES:
        tasks, _ = case.stream(per_task=21)
        state = train(case.build(crop_padding=1), tasks, folder / str(case)).state_dict()
        found["digests"][str(case)] = ranks.all_gather_object(storage.checksum(state, ""))
    found["frozen"] = {name: with_frozen_norms(name, folder) for name in WITHOUT_NOISE}

    tasks, _ = stream("biased", per_task=21)
    epoch = Batches(tasks[0].train, 8, epochs=1).iterate(0, 0, CPU.device)
    found["positions"] = ranks.all_gather_object([batch.positions.tolist() for batch in epoch])
    tasks, _ = stream("biased")
    found["tally"] = train(build(Tally), tasks, folder / "tally").tally
    try:
        train(build(CarelessTally), tasks, folder / "careless")
    except UnswayedError as error:
        found["careless"] = str(error)
    return found


def prepare(folder, hardware):
    return partial(work, folder)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return launch(partial(prepare, tmp_path_factory.mktemp("pair")), "cpu", "float32", devices=2)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_replicas_stay_identical(pair, case):
    first, second = pair["digests"][str(case)]
    assert first == second


@pytest.mark.parametrize("name", WITHOUT_NOISE)
def test_two_processes_equal_one_where_batch_norm_is_frozen(pair, name, tmp_path):
    """The whole state: weights, the momenta that sum the gradients, memory and statistics."""
    alone = with_frozen_norms(name, tmp_path)
    torch.testing.assert_close(pair["frozen"][name], alone, rtol=1e-3, atol=1e-4)


def test_an_epoch_is_divided_evenly_and_covers_every_image(pair):
    first, second = pair["positions"]
    assert [len(share) for share in first] == [len(share) for share in second] == [4, 4, 3]
    assert {p for share in first + second for p in share} == set(range(21))


def test_evaluation_equals_one_processes(pair):
    shared, alone = pair["scores"]
    assert shared == alone
    assert len(set(map(tuple, shared[2].values()))) > 1


def test_a_users_state_is_joined_or_refused(pair):
    assert pair["tally"].tolist() == [32] * 4  # two epochs of 16 a class
    assert pair["careless"].startswith("tally differs between the processes")
