"""How a picture becomes a classifier's input. It is data, and is stored beside the weights."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveFloat, field_validator

from unswayed.options import Options

LARGEST_SIDE = 2048

CropMode = Literal["center", "squash", "border"]
"""timm's: fill the frame and cut the rest, stretch to the frame, or fit inside it and pad."""
Interpolation = Literal["bicubic", "bilinear", "nearest", "lanczos", "box", "hamming"]
Window = tuple[float, float]
"""The levels of a deep image that become black and white."""

WHOLE_PICTURE: CropMode = "squash"
"""The mode of new models."""


class Tones(NamedTuple):
    """How pictures that are not opaque and 8-bit become so."""

    integer_window: Window | None = None
    float_window: Window | None = None
    """A window is None until the model has learned such an image."""
    window_source: Literal["few", "most", "user"] = "few"
    """Whether deep images were few or most of those that chose it, or the user stated it."""
    plain_decoding: bool = False
    """Format 1's reading: samples as Pillow gives them, and transparency always on white."""


FORMAT_1_TONES = Tones((0, 65535), (0, 1), plain_decoding=True)


class Preprocessing(NamedTuple):
    size: tuple[int, int]
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    deviation: tuple[float, ...] = (0.5, 0.5, 0.5)
    crop_pct: float = 1.0
    """The share of the scaled picture's side that the frame shows."""
    crop_mode: CropMode = "center"
    interpolation: Interpolation = "bicubic"
    tones: Tones = Tones()

    @property
    def scaled_size(self) -> tuple[int, int]:
        """What a picture is scaled to cover, match or fit, before the frame is cut from it."""
        return round(self.size[0] / self.crop_pct), round(self.size[1] / self.crop_pct)

    @property
    def padding_colour(self) -> tuple[int, ...]:
        return tuple(round(255 * level) for level in self.mean)

    def to_json(self) -> dict[str, Any]:
        """As model.json and an export's metadata have it, where `crop_pct` is `centre`."""
        fields = self._asdict() | self.tones._asdict()
        del fields["tones"]
        return {"centre" if name == "crop_pct" else name: value for name, value in fields.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """What `stored` lacks is as format 1 had it."""
        values: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        return cls(
            (stored["size"][0], stored["size"][1]),
            tuple(stored["mean"]),
            tuple(stored["deviation"]),
            stored.get("centre", 1.0),
            stored.get("crop_mode", "center"),
            stored.get("interpolation", "bicubic"),
            FORMAT_1_TONES._replace(**{n: values[n] for n in Tones._fields if n in values}),
        )


def imagenet_preprocessing(side: int, crop_pct: float = 1.0) -> Preprocessing:
    return Preprocessing((side, side), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), crop_pct)


Level = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[PositiveFloat, Field(le=1)]


class Overrides(Options):
    """The preprocessing that a user states. None leaves a value as it is."""

    size: int | None = Field(default=None, ge=1, le=LARGEST_SIDE)
    mean: tuple[Level, Level, Level] | None = None
    deviation: tuple[Spread, Spread, Spread] | None = None
    crop: float | None = Field(default=None, ge=0.1, le=1)
    crop_mode: CropMode | None = None
    interpolation: Interpolation | None = None
    window: Window | None = None

    @field_validator("window")
    @classmethod
    def _rise(cls, window: Window | None) -> Window | None:
        if window and window[0] >= window[1]:
            raise ValueError("Give the level of black, and then a higher one for white")
        return window

    def applied_to(self, preprocessing: Preprocessing) -> Preprocessing:
        stated = self.model_dump(exclude_none=True)
        if "size" in stated:
            stated["size"] = (self.size, self.size)
        if "crop" in stated:
            stated["crop_pct"] = stated.pop("crop")
        if window := stated.pop("window", None):
            stated["tones"] = Tones(window, window, "user")
        return preprocessing._replace(**stated)
