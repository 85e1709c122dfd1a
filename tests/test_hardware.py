"""Devices and kernels. GPUs are mocked, so this shows what torch is asked, not what they do."""

import os
import signal
import warnings
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from streams import CPU, build, stream, train
from torch import nn

from unswayed.cli import main
from unswayed.core import Batches, Hardware, devices, kernels
from unswayed.data.chained import Chained
from unswayed.data.examples import Examples, Pixels
from unswayed.errors import UnswayedError
from unswayed.evaluation.predictor import Predictor
from unswayed.methods.finetune import Finetune

backends = torch.backends
OLD_DRIVER = RuntimeError(
    "The NVIDIA driver on your system is too old (found version 11040). Please update it.\nMore."
)


@pytest.fixture
def gpus(monkeypatch):
    """Installs GPUs, each a compute capability or the error of starting its driver."""

    def install(*found, builds=("sm_75", "sm_86", "sm_90a", "sm_120", "compute_120")):
        def capability(device):
            warnings.warn("torch's own\nlong warning", stacklevel=1)
            if isinstance(answer := found[torch.device(device).index], Exception):
                raise answer
            return answer

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(found))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(builds))

    monkeypatch.setattr(backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "hip", None)
    devices._say_once.cache_clear()
    return install


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("gpu", "why"),
    [(OLD_DRIVER, "too old"), ((6, 1), "sm_61"), ((8, 0), "sm_80"), ((10, 0), "sm_100")],
)
def test_an_unusable_gpu_is_passed_over_once_and_refused_by_name(gpu, why, gpus, capsys):
    gpus(gpu)
    assert Hardware.choose("cpu").device == CPU.device
    assert not capsys.readouterr().err

    assert [Hardware.choose().device for _ in range(2)] == [CPU.device] * 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Using cpu")
    assert why in line
    for name in ("cuda", "cuda:0"):
        with pytest.raises(UnswayedError, match=f"cuda:0 cannot run: .*{why}.*--device cpu"):
            Hardware.choose(name)


@pytest.mark.filterwarnings("ignore:torch's own")
@pytest.mark.parametrize("gpu", [(7, 5), (8, 9), (9, 0), (12, 1), (13, 0)])
def test_a_gpu_that_has_a_binary_or_ptx_is_used(gpu, gpus, capsys):
    gpus(gpu)
    assert Hardware.choose() == Hardware(torch.device("cuda:0"), bfloat16=gpu != (7, 5))
    assert not capsys.readouterr().err
    gpus((3, 5), gpu)
    assert Hardware.choose().device == torch.device("cuda:1")


@pytest.mark.parametrize(("device", "waits"), [("mps", True), ("cuda", False)])
def test_only_cuda_copies_labels_and_rows_without_waiting(device, waits, monkeypatch):
    copies = []

    def to(tensor, device, non_blocking=False):
        if tensor.dtype == torch.long:
            copies.append(not non_blocking)
        return tensor

    source = Chained([Pixels(torch.zeros(4, 3, 2, 2, dtype=torch.uint8))])
    batches = Batches(Examples.of(source, torch.arange(4)), size=4, epochs=1)
    monkeypatch.setattr(torch.Tensor, "to", to)
    list(batches.iterate(0, 0, torch.device(device)))
    assert copies == [waits] * 4  # rows, places, labels and positions


def precisions():
    operations = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
    return [operation.fp32_precision for operation in operations]


def older_flags():
    return backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()


@pytest.fixture
def fast_flags():
    """As a caller who wants speed has set them, through torch's older interface."""
    before = [operation.fp32_precision for operation in kernels.OPERATIONS]
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")
    for operation, precision in zip(kernels.OPERATIONS, before, strict=True):
        operation.fp32_precision = precision


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return torch.device("cuda:0")


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("scope", [Hardware.autocast, Hardware.repeatable])
def test_float32_turns_tf32_off_and_gives_the_callers_flags_back(scope, cuda, fast_flags):
    with scope(Hardware(cuda, bfloat16=False)):
        assert (precisions(), older_flags()) == (["ieee"] * 3, (False, "highest"))
    assert (precisions(), older_flags()) == (["tf32", "tf32", "bf16"], (True, "medium"))

    torch.set_float32_matmul_precision("highest")
    backends.cudnn.rnn.fp32_precision = "ieee"  # the newer interface, after which the older raises
    backends.cuda.matmul.fp32_precision = "tf32"
    with pytest.raises(ZeroDivisionError), scope(Hardware(cuda, bfloat16=False)):  # noqa: PT012
        assert precisions() == ["ieee"] * 3
        raise ZeroDivisionError
    assert (precisions(), backends.cudnn.rnn.fp32_precision) == (["tf32", "tf32", "ieee"], "ieee")


def test_predictions_and_backward_passes_are_in_float32(fast_flags, tmp_path):
    seen = {}
    method, (tasks, test) = build(Finetune, epochs=1), stream("biased", per_task=16)
    weight = next(method.classifier.backbone.parameters())
    weight.register_hook(lambda _: seen.update(backward=precisions()))
    train(method, tasks[:1], tmp_path)
    list(Predictor(lambda _: seen.update(predict=precisions()), CPU).scores([test.images()]))
    assert seen == dict.fromkeys(("backward", "predict"), ["ieee"] * 3)


def test_repeatable_cuda_has_no_fused_attention_and_leaves_no_trace(cuda, monkeypatch):
    def flags():
        kinds = ("flash", "mem_efficient", "cudnn")
        fused = [getattr(backends.cuda, f"{kind}_sdp_enabled")() for kind in kinds]
        mode = torch.get_deterministic_debug_mode()
        return fused, mode, backends.cudnn.benchmark, backends.cudnn.deterministic

    monkeypatch.setattr(backends.cudnn, "benchmark", True)
    monkeypatch.setattr(backends.cudnn, "allow_tf32", False)
    with Hardware(cuda, bfloat16=True).repeatable():
        assert flags() == ([False] * 3, 1, False, True)
        assert backends.cuda.math_sdp_enabled()
        assert not backends.cudnn.allow_tf32
    assert flags() == ([True] * 3, 0, True, False)


def test_a_backbone_with_five_dimensional_weights_trains(tmp_path):
    method = build(Finetune, epochs=1)
    volume = nn.Conv3d(1, 1, 3, padding=1)
    first = method.classifier.backbone.blocks[0]
    first.extend([nn.Unflatten(1, (1, 8)), volume, nn.Flatten(1, 2)])
    before = volume.weight.detach().clone()
    train(method, stream("biased", per_task=16)[0], tmp_path)
    assert not volume.weight.equal(before)
    assert first[0].weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("first", "second", "torchrun", "saves"),
    [
        (signal.SIGTERM, signal.SIGTERM, True, True),
        (signal.SIGINT, signal.SIGINT, True, True),
        (signal.SIGTERM, signal.SIGTERM, False, True),
        (signal.SIGINT, signal.SIGTERM, False, True),
        (signal.SIGINT, signal.SIGINT, False, False),
    ],
)
def test_only_a_second_ctrl_c_stops_without_saving(
    first, second, torchrun, saves, tmp_path, monkeypatch
):
    if torchrun:
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")

    def signal_twice(*_):
        signal.raise_signal(first)
        signal.raise_signal(second)

    method = build(Finetune)
    next(method.classifier.backbone.parameters()).register_hook(signal_twice)
    with pytest.raises(KeyboardInterrupt) as stop:
        train(method, stream("biased")[0], tmp_path)
    assert getattr(stop.value, "signal_number", None) == (first if saves else None)
    assert (tmp_path / "checkpoint.safetensors").exists() == saves


def test_a_closed_pipe_needs_no_posix_signal(monkeypatch):
    monkeypatch.delattr(signal, "SIGPIPE", raising=False)
    with open(os.devnull, "w") as closed:  # noqa: PTH123
        stdout = Mock(wraps=closed, encoding="utf-8", flush=Mock(side_effect=BrokenPipeError))
        monkeypatch.setattr("sys.stdout", stdout)
        assert main(["list"]) == 141
