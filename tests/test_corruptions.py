import csv
import io
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import interpolate
from torchvision.transforms.v2.functional import gaussian_blur, pil_to_tensor, to_pil_image

from unswayed.errors import UnswayedError
from unswayed.transforms.corruptions import BENCHMARK, NAMES, corrupt
from unswayed.transforms.corruptions.blur import displace
from unswayed.transforms.corruptions.filters import streak

SEVERITIES = range(1, 6)
STATISTICS = (
    "mean_change",
    "mean_abs_change",
    "std_of_image_mean_abs_change",
    "mean_abs_horizontal_gradient",
)
RANDOM = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "glass_blur"),
    *("motion_blur", "snow", "frost", "fog", "spatter", "elastic_transform"),
)
# Here a few draws decide a whole image, so one pass over 14 or 200 images is a noisy sample.
NOISY = ("frost", "fog", "elastic_transform", "motion_blur")
# The one miss, described in docs/corruptions.md: the published photographs miss this row too.
OUTLIER = (224, "frost", 4)

every_corruption = pytest.mark.parametrize("name", NAMES)


def pictures(count, height=32, width=32, channels=3):
    generator = torch.Generator().manual_seed(0)
    shape = (count, channels, height, width)
    return torch.randint(256, shape, dtype=torch.uint8, generator=generator)


def flat(colour, side=32):
    return torch.tensor(colour, dtype=torch.uint8).view(1, -1, 1, 1).repeat(1, 1, side, side)


def statistics(clean, corrupted):
    levels = corrupted.float()
    change = levels - clean
    sizes = change.abs().mean((1, 2, 3))
    gradient = levels.diff(dim=3).abs().mean()
    return np.array([change.mean(), sizes.mean(), sizes.std(correction=0), gradient])


@pytest.fixture(scope="module")
def photos(shared):
    """The images that the published generators' statistics were taken on, by side."""
    rows = pq.read_table(shared("data/cifar100/test-00000-of-00001.parquet"))["img"][:200]
    small = [Image.open(io.BytesIO(row["bytes"])) for row in rows.to_pylist()]
    large = [
        Image.open(path).resize((224, 224), Image.Resampling.BICUBIC)
        for folder in sorted(shared("data/pacs/photo").iterdir())
        for path in sorted(folder.iterdir())[:2]
    ]
    return {
        side: torch.stack([pil_to_tensor(image.convert("RGB")) for image in images])
        for side, images in ((32, small), (224, large))
    }


@pytest.fixture(scope="module")
def published(shared):
    with shared("reference/corruption-statistics.csv").open() as file:
        return {
            (int(row["side"]), row["corruption"], int(row["severity"])): np.array(
                [float(row[statistic]) for statistic in STATISTICS]
            )
            for row in csv.DictReader(file)
        }


def test_the_names_are_those_of_the_published_files(published):
    assert set(NAMES) == {name for _, name, _ in published}
    assert len(NAMES) == 19
    assert set(NAMES) - set(BENCHMARK) == {"speckle_noise", "gaussian_blur", "spatter", "saturate"}


@every_corruption
@pytest.mark.parametrize("side", [32, 224])
def test_statistics_agree_with_the_published_generators(photos, published, side, name):
    clean = photos[side]
    for severity in SEVERITIES:
        if (side, name, severity) == OUTLIER:
            continue
        expected = published[side, name, severity]
        tolerance = np.maximum(0.1 * abs(expected), 0.6)
        measured = statistics(clean, corrupt(clean, name, severity))
        if name in NOISY and (abs(measured - expected) > tolerance).any():
            runs = [statistics(clean, corrupt(clean, name, severity, seed)) for seed in range(16)]
            measured = np.mean(runs, axis=0)
            tolerance += 3 * np.std(runs, axis=0, ddof=1)
        assert (abs(measured - expected) <= tolerance).all(), (severity, measured, expected)


# Pixelate and JPEG act on the image's own pixel grid, whatever its size.
@pytest.mark.parametrize("name", sorted(set(NAMES) - {"pixelate", "jpeg_compression"}))
@pytest.mark.parametrize(("side", "shape"), [(32, (64, 80)), (224, (128, 160))])
def test_strength_suits_other_sizes(photos, side, shape, name):
    """A picture changes about as much after resizing as at the size the constants were made for."""
    clean = photos[side][:40]
    resized = interpolate(clean, shape, mode="bicubic", antialias=True)
    expected, measured = (statistics(x, corrupt(x, name, 5))[1] for x in (clean, resized))
    assert measured == pytest.approx(expected, rel=0.3)


@every_corruption
@given(
    height=st.integers(1, 100),
    width=st.integers(1, 100),
    channels=st.sampled_from([1, 3]),
    severity=st.sampled_from(SEVERITIES),
    constants=st.sampled_from([None, "cifar", "imagenet"]),
)
@pytest.mark.filterwarnings("error")
def test_any_size_keeps_its_shape(name, height, width, channels, severity, constants):
    images = pictures(1, height, width, channels)
    corrupted = corrupt(images, name, severity, constants=constants)
    assert (corrupted.shape, corrupted.dtype) == (images.shape, torch.uint8)
    assert images.equal(pictures(1, height, width, channels))


@every_corruption
@pytest.mark.filterwarnings("error")  # NumPy warns on casting anything but finite values to bytes
def test_flat_images_stay_finite(name):
    colours = [(0, 0, 0), (255, 255, 255), (128, 128, 128), (255, 0, 0)]
    for side in (1, 2, 32):
        images = torch.cat([flat(colour, side) for colour in colours])
        for severity in SEVERITIES:
            assert corrupt(images, name, severity)[1].float().mean() > 0


@pytest.mark.parametrize(
    "name",
    [*(name for name in NAMES if "blur" in name), "contrast", "pixelate", "elastic_transform"],
)
@pytest.mark.parametrize("side", [20, 32, 100])
def test_mixing_pixels_leaves_a_flat_image_alone(name, side):
    image = flat((7, 128, 255), side)
    assert corrupt(image, name, 3).equal(image)


@every_corruption
@pytest.mark.parametrize("shape", [(32, 32), (87, 101)])
def test_an_image_gets_the_same_bytes_in_any_batch(name, shape):
    images = pictures(5, *shape)
    together = corrupt(images, name, 4, seed=3)
    assert corrupt(images[2:3], name, 4, seed=3).equal(together[2:3])
    shuffled = images.flip(0).contiguous(memory_format=torch.channels_last)
    assert corrupt(shuffled, name, np.int64(4), seed=np.int64(3)).equal(together.flip(0))


@every_corruption
def test_the_seed_changes_exactly_the_random_corruptions(name):
    images = pictures(4)
    same = corrupt(images, name, 3, seed=0).equal(corrupt(images, name, 3, seed=1))
    assert same == (name not in RANDOM)


def test_different_images_get_independent_noise():
    images = torch.cat([flat((120,) * 3), flat((121,) * 3)])
    noise = corrupt(images, "gaussian_noise", 5).float().flatten(1)
    assert abs(noise.corrcoef()[0, 1]) < 0.1


def test_threads_agree_and_leave_global_randomness_alone():
    def states():
        return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()

    images, before = pictures(20), states()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda name: corrupt(images, name, 5), sorted(NAMES * 2)))
    for name, result in zip(sorted(NAMES * 2), results, strict=True):
        assert result.equal(corrupt(images, name, 5))
    assert states() == before


def test_a_large_batch_is_done_in_chunks():
    images = pictures(3000)
    tracemalloc.start()
    corrupted = corrupt(images, "gaussian_noise", 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images.numel() / 3
    assert corrupted[::97].equal(corrupt(images[::97], "gaussian_noise", 1))


def test_an_empty_batch_stays_empty():
    assert corrupt(pictures(0), "fog", 1).shape == (0, 3, 32, 32)


def test_grey_images_get_the_full_noise():
    noisy = corrupt(flat((128,), 64), "gaussian_noise", 5)
    assert noisy.float().std() == pytest.approx(25.5, rel=0.05)


@pytest.mark.parametrize(
    ("side", "constants", "expected"),
    [(84, None, 12), (85, None, 25), (32, "imagenet", 25), (224, "cifar", 12)],
)
def test_constants_follow_the_size_unless_chosen(side, constants, expected):
    lifted = corrupt(flat((0, 0, 0), side), "brightness", 1, constants=constants)
    assert lifted.unique().tolist() == [expected]


@pytest.mark.parametrize(
    ("name", "severity", "expected"),
    [
        ("brightness", 4, [151, 75, 30]),  # value 100 + 51, so all channels × 1.51
        ("saturate", 1, [100, 85, 76]),  # gaps to the value × 0.3
        ("saturate", 3, [100, 37, 0]),  # saturation 0.8 × 1.5 stops at 1, so gaps × 1.25
    ],
)
def test_colours_by_hand(name, severity, expected):
    assert corrupt(flat((100, 50, 20)), name, severity)[0, :, 0, 0].tolist() == expected


def test_contrast_halves_the_distance_to_each_channels_mean():
    image = torch.tensor([[[[0, 200]], [[10, 30]], [[5, 5]]]], dtype=torch.uint8)
    assert corrupt(image, "contrast", 2).tolist() == [[[[50, 150]], [[15, 25]], [[5, 5]]]]


def test_defocus_spreads_a_point_over_its_disc():
    point = flat((0,))
    point[..., 16, 16] = 180
    assert corrupt(point, "defocus_blur", 5)[0, 0, 14:19, 14:19].equal(
        torch.nn.functional.pad(torch.full((3, 3), 20, dtype=torch.uint8), (1, 1, 1, 1))
    )


def test_gaussian_blur_grows_with_the_image():
    images = pictures(1, 64, 90)
    expected = gaussian_blur(images.float(), [17, 17], [2.0, 2.0])
    difference = expected - corrupt(images, "gaussian_blur", 5)
    assert (difference[..., 8:-8, 8:-8] - 0.5).abs().max() < 0.51


def test_jpeg_is_pillows_round_trip():
    image, file = pictures(1, 40, 50), io.BytesIO()
    to_pil_image(image[0]).save(file, "JPEG", quality=58)
    difference = corrupt(image, "jpeg_compression", 3).float() - pil_to_tensor(Image.open(file))
    assert difference.abs().mean() < 0.5


@pytest.mark.parametrize(("degrees", "trail"), [(0, np.s_[4, 4:1:-1]), (-90, np.s_[4:7, 4])])
def test_a_streak_trails_to_one_side(degrees, trail):
    point, expected = np.zeros((2, 9, 9), np.float32)
    point[4, 4] = 1
    expected[trail] = [0.5741, 0.3482, 0.0777]  # exp(-i²/2), normalised
    assert streak(point, 1, 1, degrees) == pytest.approx(expected, abs=1e-4)


@given(reach=st.integers(1, 4), height=st.integers(9, 20), width=st.integers(9, 20))
def test_glass_equals_the_pixel_by_pixel_loop(reach, height, width):
    pixels = pictures(1, height, width)[0].permute(1, 2, 0).numpy()
    inner = (2, height - 2 * reach, width - 2 * reach)
    offsets = np.random.default_rng(0).integers(-reach, reach, inner)
    expected = pixels.copy()
    for y in range(height - reach, reach, -1):
        for x in range(width - reach, reach, -1):
            down, right = offsets[:, y - reach - 1, x - reach - 1]
            expected[y, x] = expected[y + down, x + right]
    assert np.array_equal(displace(pixels, offsets, reach), expected)


def test_frost_draws_from_all_of_the_users_photographs():
    frost_photos = [flat((200, 100, 0), 3)[0], flat((50,), 400)[0]]
    images = torch.cat([flat((level,) * 3) for level in range(20)])
    added = corrupt(images, "frost", 1, frost_photos=frost_photos) - images
    colours = added.movedim(1, -1).reshape(-1, 3).unique(dim=0)
    assert colours.tolist() == [[10, 10, 10], [40, 20, 0]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"name": "rain"}, "no corruption 'rain'.*gaussian_noise"),
        ({"severity": 0}, "1 to 5"),
        ({"severity": 6}, "1 to 5"),
        ({"severity": 2.5}, "1 to 5"),
        ({"seed": None}, "not an integer"),
        ({"constants": "mnist"}, "'cifar' or 'imagenet'"),
        ({"images": pictures(1).numpy()}, "not ndarray.*from_numpy"),
        ({"images": pictures(1).float()}, "not torch.float32.*255"),
        ({"images": pictures(1)[0]}, r"shape \(3, 32, 32\).*missing axis"),
        ({"images": pictures(1).movedim(1, -1)}, "movedim"),
        ({"images": pictures(1, 0, 5)}, "not 0×5"),
        ({"images": pictures(1, 1, 40_000)}, "not 1×40000"),
        ({"frost_photos": []}, "no photograph"),
        ({"frost_photos": ["frost.png"]}, "frost_photos.*not str.*decode_image"),
        ({"frost_photos": pictures(1)[0]}, "list frost_photos.*C×H×W"),
    ],
)
def test_mistakes_name_their_cause_and_cure(mistake, message):
    with pytest.raises(UnswayedError, match=message):
        corrupt(**{"images": pictures(1), "name": "frost", "severity": 1} | mistake)
