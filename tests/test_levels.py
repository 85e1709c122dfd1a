"""Deep and transparent pictures keep what they show, in every form that they are saved in."""

import io
import struct

import cv2
import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image
from test_pictures import NOISE, STORED, assert_shows_quarters, encoded, shown
from torch.utils.data import IterableDataset
from trees import write

import unswayed
from unswayed.data import samples
from unswayed.data.copies import change_pictures
from unswayed.data.labelled import read_labelled
from unswayed.data.pictures import read_picture
from unswayed.errors import UnswayedError
from unswayed.preprocessing import FORMAT_1_TONES, Preprocessing, Tones
from unswayed.serving.framing import graph_window
from unswayed.serving.images import ImageIterator

INPUTS = Preprocessing((16, 16))
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
GREYS = [RAMP, RAMP.T, RAMP[::-1] // 2, RAMP // 4 + 100]


def tiff(array, photometric=1, orientation=1, planar=False):
    """An uncompressed TIFF by the specification, in types that Pillow cannot write."""
    height, width, channels = (*array.shape, 1)[:3]
    planes = [array[..., c] for c in range(channels)] if planar else [array]
    strips = [plane.tobytes() for plane in planes]
    order = ">" if array.dtype.byteorder == ">" else "<"
    body, entries = b"".join(strips), b""
    tags = {
        256: [width], 257: [height], 258: [8 * array.itemsize] * channels, 259: [1],
        262: [2 if channels == 3 else photometric],
        273: [8 + n * len(strips[0]) for n in range(len(strips))], 274: [orientation],
        277: [channels], 278: [height], 279: list(map(len, strips)), 284: [1 + planar],
        339: [" uif".index(array.dtype.kind)] * channels,
    }  # fmt: skip
    for tag, values in tags.items():
        packed = struct.pack(f"{order}{len(values)}H", *values).ljust(4, b"\0")
        if len(packed) > 4:
            body, packed = body + packed, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI", tag, 3, len(values)) + packed
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def colour(levels):
    return np.dstack([levels] * 3)


def wide(grey):
    return grey.astype(np.int64)


FORMS = {
    "12 bits in a PNG": lambda g: encoded(16 * g.astype(np.uint16), "PNG"),
    "10 bits in a PGM": lambda g: encoded(4 * g.astype(np.int32), "PPM"),
    "12 bits in JPEG 2000": lambda g: encoded(16 * g.astype(np.uint16), "JPEG2000"),
    "12-bit colour PNG": lambda g: cv2.imencode(".png", colour(16 * g.astype("u2")))[1].tobytes(),
    "12-bit colour PPM": lambda g: cv2.imencode(".ppm", colour(16 * g.astype("u2")))[1].tobytes(),
    "12-bit colour TIFF": lambda g: tiff(colour(16 * g.astype("u2"))),
    "planar colour TIFF": lambda g: tiff(colour(16 * g.astype("u2")), planar=True),
    "12-bit colour JPEG 2000": lambda g: imagecodecs.jpeg2k_encode(colour(16 * g.astype("u2"))),
    "with a fourth band": lambda g: imagecodecs.tiff_encode(
        16 * np.dstack([g, g, g, g.T]).astype("u2"), photometric="rgb"
    ),
    "big-endian BigTIFF": lambda g: imagecodecs.tiff_encode(
        16 * g.astype("u2"), bigtiff=True, byteorder=">"
    ),
    "thermal counts": lambda g: encoded(29000 + g.astype(np.uint16), "PNG"),
    "I in 0 to 255": lambda g: encoded(g.astype(np.int32), "TIFF"),
    "F in 0 to 255": lambda g: encoded(g.astype(np.float32), "TIFF"),
    "F in degrees": lambda g: encoded(g.astype(np.float32) / 10 + 20, "TIFF"),
    "F, tiny": lambda g: encoded(g.astype(np.float32) * 1e-6, "TIFF"),
    "LZW": lambda g: encoded(16 * g.astype(np.uint16), "TIFF", compression="tiff_lzw"),
    "float64": lambda g: tiff(g / 255),
    "float colour": lambda g: tiff(colour(g.astype("f4") * 3)),
    "signed 8": lambda g: tiff((wide(g) - 128).astype("i1")),
    "signed 16": lambda g: tiff((8 * wide(g) - 1024).astype("i2")),
    "unsigned 32": lambda g: tiff((wide(g) << 24).astype("u4")),
    "white is zero": lambda g: tiff((65535 - 257 * wide(g)).astype("u2"), photometric=0),
    "the same, 12 bits": lambda g: tiff((4095 - 16 * wide(g)).astype(">u2"), photometric=0),
    "the same, float": lambda g: tiff((1 - g / 255).astype("f4"), photometric=0),
}


def folder(root, contents, classes="abab"):
    for number, (content, name) in enumerate(zip(contents, classes, strict=True)):
        write(root / name / f"{number}.tif", content)
    return root


def assert_like(images, greys):
    """Equal but for one gain and offset, which all images share and which keeps the contrast."""
    ours, truth = images[:, 0].flatten().numpy(), np.ravel(greys).astype(float)
    gain, offset = np.polyfit(truth, ours, 1)
    assert 0.85 < gain < 1.1
    assert np.abs(gain * truth + offset - ours).max() < 5


@pytest.mark.parametrize("form", FORMS)
def test_deep_images_keep_their_contrast_and_their_relative_levels(tmp_path, form):
    found = read_labelled(folder(tmp_path, map(FORMS[form], GREYS), "aabb"), INPUTS)
    assert_like(found.examples.images(), GREYS)
    assert len(found.digests.unique()) == 4
    stored = Preprocessing.from_json(found.preprocessing.to_json())
    ((_, predicted),) = ImageIterator(stored).batches(tmp_path, 4)
    assert torch.equal(predicted, found.examples.images())


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("given", [Image.fromarray, np.array, lambda a: torch.from_numpy(a)[None]])
def test_deep_images_in_a_data_set(given, streamed):
    items = [(given(16 * grey.astype(np.int32)), n % 2) for n, grey in enumerate(GREYS)]

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(items)

    assert_like(read_labelled(Stream() if streamed else items, INPUTS).examples.images(), GREYS)


def test_hot_pixels_missing_data_and_one_bad_frame_set_no_window(tmp_path):
    frames = [20 + grey.astype(np.float32) / 10 for grey in GREYS * 3]
    for frame in frames:
        frame[5, 5], frame[8:, :3] = 5000, -9999
    frames.append(1000 * frames[0].clip(20, 50))
    found = read_labelled(folder(tmp_path, map(tiff, frames), "a" * 13), INPUTS)
    assert found.preprocessing.tones.float_window == pytest.approx((19, 47), abs=1)
    assert "clipped" in found.notes[0]
    assert "12.tif" in found.notes[0]


def test_flat_frames_that_differ_only_in_level_stay_apart(tmp_path):
    frames = [(level + RAMP % 3).astype("u2") for level in np.int64([7000, 7001, 7002, 9000])]
    found = read_labelled(folder(tmp_path, map(tiff, frames), "aaab"), INPUTS)
    assert found.examples.images().float().mean((1, 2, 3)).tolist() == pytest.approx(
        [12, 12, 12, 243], abs=1
    )


def test_usual_ranges_mix_as_a_viewer_shows_them(tmp_path):
    forms = [tiff(RAMP), tiff(257 * RAMP.astype("u2")), tiff(RAMP.astype("f4") / 255)]
    images = read_labelled(folder(tmp_path, forms, "aaa"), INPUTS).examples.images()
    assert (images == torch.from_numpy(RAMP)).all()


def test_a_model_keeps_its_window_and_refuses_another_scale(tmp_path):
    twelve = INPUTS._replace(tones=Tones((0, 4095)))
    dark = read_labelled(folder(tmp_path / "dark", [tiff(4 * RAMP.astype("u2"))], "a"), twelve)
    assert (dark.preprocessing, dark.examples.images().max()) == (twelve, 64)
    sixteen = folder(tmp_path / "other", (tiff(257 * grey.astype("u2")) for grey in GREYS))
    with pytest.raises(UnswayedError, match=r"reads 0 to 4,095 .* --window 0 6\d{4}"):
        read_labelled(sixteen, twelve)
    with pytest.raises(UnswayedError, match=r"0\.tif: .* reads 0 to 4,095"):
        read_picture(sixteen / "a/0.tif", tones=twelve.tones)


def test_a_model_without_a_window_does_not_guess(tmp_path):
    root = folder(tmp_path, [FORMS["12 bits in a PNG"](RAMP)], "a")
    for read in (
        lambda: read_picture(root / "a/0.tif"),
        lambda: read_labelled(root, INPUTS, learning=False),
    ):
        with pytest.raises(UnswayedError, match=r"0\.tif: .*unclear which are black and white"):
            read()


def test_a_reading_that_leaves_most_images_alike_is_refused(tmp_path):
    hidden = (encoded(np.dstack([grey, 0 * grey]), "PNG") for grey in GREYS)
    with pytest.raises(UnswayedError, match=r"4 of the 4 images read as the same.*transparent"):
        read_labelled(folder(tmp_path, hidden), INPUTS)


def test_classes_on_two_scales_are_refused(tmp_path):
    frames = [tiff(grey.astype("f4") / 255) for grey in GREYS] + [tiff(200 * RAMP.astype("f4"))]
    with pytest.raises(UnswayedError, match=r"4 of the 5 .* on one scale"):
        read_labelled(folder(tmp_path, frames, "aabbc"), INPUTS)


def test_format_1s_reading_is_kept():
    def old(content):
        return shown(content, tones=FORMAT_1_TONES)[..., 0]

    assert old(encoded(np.float32([[-1, 0.2, np.nan]]), "TIFF")).tolist() == [[0, 51, 255]]
    assert old(FORMS["12 bits in a PNG"](RAMP)).max() == 16
    assert np.array_equal(old(FORMS["white is zero"](RAMP)), 255 - RAMP)
    assert old(encoded(np.dstack([0 * RAMP + 255, RAMP]), "PNG")).min() == 255


@pytest.mark.parametrize(("ink", "expected"), [(255, RAMP), (0, 255 - RAMP)])
def test_a_subject_on_a_clear_ground_stands_out(ink, expected):
    icon = np.dstack([np.full_like(RAMP, ink)] * 3 + [RAMP])
    deep = cv2.imencode(".png", 257 * icon.astype("u2"))[1].tobytes()
    for content in (encoded(icon, "PNG"), encoded(icon, "WEBP", lossless=True), deep):
        assert np.array_equal(shown(content)[..., 0], expected)


@pytest.mark.parametrize("orientation", STORED)
def test_deep_and_unloaded_tiffs_are_turned_once(orientation):
    stored = np.ascontiguousarray(STORED[orientation])
    assert_shows_quarters(shown(tiff(257 * stored.astype("u2"), orientation=orientation)))
    unloaded = Image.open(io.BytesIO(tiff(stored, orientation=orientation)))
    found = read_labelled([(unloaded, "a")], Preprocessing((32, 48)))
    assert_shows_quarters(found.examples.images()[0].permute(1, 2, 0).numpy().astype(int))


def test_changed_copies_of_deep_images_share_a_window(tmp_path):
    source = folder(tmp_path / "in", map(FORMS["thermal counts"], GREYS), "aabb")
    change_pictures(source, tmp_path / "out", lambda images: images)
    assert_like(read_labelled(tmp_path / "out", INPUTS).examples.images(), GREYS)


def test_too_little_memory_names_the_file(tmp_path, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(samples, "from_pillow", exhausted)
    with pytest.raises(UnswayedError, match=r"huge\.png: there is too little memory"):
        read_picture(write(tmp_path / "huge.png", encoded(NOISE, "PNG")))


@pytest.mark.parametrize("method", ["analytic", "finetune"])
def test_a_models_window_is_stored_with_it(tmp_path, method):
    def frames(name, level, numbers):
        for n in numbers:
            noise = np.random.default_rng(n).integers(0, 60, (8, 8))
            write(
                tmp_path / name / f"{level}/{n}.png", encoded((level + noise).astype("u2"), "PNG")
            )
        return tmp_path / name

    def backbone():
        torch.manual_seed(0)
        return torch.nn.Conv2d(3, 8, 3)

    frames("train", 7000, range(20))
    learner = unswayed.Learner(method, backbone(), size=8, quiet=True)
    update = learner.learn(frames("train", 7200, range(20, 40)), epochs=30)
    assert "as black" in update.notes[0]
    learner.save(tmp_path / "model")
    learner = unswayed.Learner.load(tmp_path / "model", backbone=backbone())
    for level in (7000, 7200):
        found = learner.predict(frames(str(level), level, range(40, 50)))
        assert {p.label for p in found} == {str(level)}


def thermal(level, count=8, first=0, name=None):
    noise = (
        np.random.default_rng(n).integers(0, 30, (16, 16)) for n in range(first, first + count)
    )
    return [((level + grain).astype("u2"), name or str(level)) for grain in noise]


def test_an_update_beyond_the_window_is_refused_and_the_way_it_names_works(tmp_path):
    def taught(name, *levels):
        for number, (frame, label) in enumerate(row for level in levels for row in thermal(level)):
            write(tmp_path / name / label / f"{number}.png", encoded(frame, "PNG"))
        return learner.learn(tmp_path / name)

    torch.manual_seed(0)
    learner = unswayed.Learner(backbone=torch.nn.Conv2d(3, 8, 3), size=8, quiet=True)
    taught("first", 8000, 8200)
    with pytest.raises(UnswayedError, match=r"rebuild MODEL --window 79\d\d\S* 84\d\d$"):
        taught("second", 8320, 8420)
    learner.rebuild(window=(7990, 8450))
    assert taught("second", 8320, 8420).accuracy.value == 100


def test_a_rebuild_chooses_the_window_afresh(tmp_path):
    learner = unswayed.Learner(backbone=torch.nn.Conv2d(3, 8, 3), size=8, quiet=True)
    learner.learn(rows := thermal(8000, 3) + thermal(50000, 5))
    learner.forget(classes="50000")
    learner.rebuild(data=[rows])
    assert learner.classifier.inputs.tones.integer_window == pytest.approx((8000, 8030), abs=8)


def test_padding_and_held_out_images_set_no_window():
    rows = [
        {"image": np.pad(frame, 2), "label": label, "split": "val" if level > 31000 else "train"}
        for level in (30000, 30040, 50000)
        for frame, label in thermal(level)
    ]
    window = read_labelled(rows, INPUTS).preprocessing.tones.integer_window
    assert window == pytest.approx((30000, 30070), abs=8)


def test_a_few_deep_pictures_among_photos_leave_the_export_taking_photos():
    rows = [(grey, "a") for grey in GREYS] + [(20000 + 100 * RAMP.astype("u2"), "b")]
    assert graph_window(read_labelled(rows, INPUTS).preprocessing) is None
    assert graph_window(read_labelled(rows[-1:], INPUTS).preprocessing) is not None


def test_a_dim_photo_is_the_same_as_an_array_of_any_type():
    photo = colour(RAMP // 4)
    for given in (photo / 255, photo.astype(np.int64)):
        assert np.array_equal(
            read_labelled([(given, "a")], INPUTS).examples.images()[0, 0], RAMP // 4
        )
