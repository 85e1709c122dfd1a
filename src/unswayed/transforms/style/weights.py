"""Where a stylizer's weights come from, and whether they can be trusted to work."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed import seeds, storage
from unswayed.errors import UnswayedError
from unswayed.transforms.style.networks import light_networks, vgg_networks
from unswayed.transforms.style.stylizer import Stylizer

PACKAGED = Path(__file__).with_name("light.safetensors")
ORIGINAL_ENCODER, ORIGINAL_DECODER = "vgg_normalised.pth", "decoder.pth"
CURE = (
    "Give the weights file that `unswayed stylize train` wrote, "
    f"or a folder with the original {ORIGINAL_ENCODER} and {ORIGINAL_DECODER}."
)


def load_stylizer(path: Path | None = None) -> Stylizer:
    """The packaged stylizer, one from `stylize train` (a file), or the original (a folder)."""
    path = path or PACKAGED
    with seeds.preserved(torch.device("cpu")):  # building layers draws random numbers
        stylizer = _load_original(path) if path.is_dir() else _load_light(path)
    if not _reconstructs(stylizer):
        raise UnswayedError(
            f"The encoder and decoder in {path} cannot reproduce a test picture, so they were not "
            "trained together, or not for long enough. Use a pair from one finished training run."
        )
    return stylizer


def save_stylizer(stylizer: Stylizer, path: Path, notes: storage.Json | None = None) -> None:
    storage.write_tensors(path, stylizer.state_dict(), notes)


def _load_light(path: Path) -> Stylizer:
    stylizer = Stylizer(*light_networks())
    _fill(stylizer, storage.read_tensors(path, CURE)[0], path)
    return stylizer


def _load_original(folder: Path) -> Stylizer:
    encoder, decoder = vgg_networks()
    for network, name in ((encoder, ORIGINAL_ENCODER), (decoder, ORIGINAL_DECODER)):
        _fill(network, _read_pickled_tensors(folder / name), folder / name)
    return Stylizer(encoder, decoder)


def _read_pickled_tensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise UnswayedError(f"{path.parent} has no {path.name}. {CURE}")
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UnswayedError(
            f"{path} is damaged, or holds code as well as tensors, which is never run. {CURE}"
        ) from error


def _fill(network: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Spare tensors are ignored: the released encoder goes on past the last layer in use."""
    try:
        network.load_state_dict({name: tensors[name] for name in network.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise UnswayedError(f"{path} holds the weights of another network. {CURE}") from error


def _reconstructs(stylizer: Stylizer) -> bool:
    """Whether a chart of colours comes back with under half the squared error of plain grey."""
    levels = torch.tensor([0.2, 0.8])
    colours = torch.cartesian_prod(levels, levels, levels).T.reshape(1, 3, 2, 4)
    chart = functional.interpolate(colours, scale_factor=32)
    error = functional.mse_loss(stylizer(chart, chart, strength=0), chart)
    return bool(error < chart.var() / 2)
