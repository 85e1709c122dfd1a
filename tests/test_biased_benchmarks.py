"""The four biased streams, against their protocols and scores worked out by hand."""

import json
from collections import Counter
from itertools import product

import pytest
import torch
from streams import CPU
from torch.utils.data import TensorDataset
from trees import jpeg_of, write

import unswayed
from unswayed.benchmarks.biased_celeba import BiasedCeleba, shortcut_accuracy
from unswayed.benchmarks.biased_cifar10 import BiasedCifar10
from unswayed.benchmarks.biased_mnist import COLOURS, BiasedMnist
from unswayed.benchmarks.biased_pacs import BiasedPacs
from unswayed.benchmarks.pacs import Pacs
from unswayed.benchmarks.planting import STREAM_SEED, plant_bias
from unswayed.data.celeba import ANNOTATIONS, IMAGES, LISTS, read_faces
from unswayed.data.pacs import DOMAINS
from unswayed.errors import UnswayedError
from unswayed.evaluation.predictor import Predictor


def build(benchmark, data, **settings):
    return benchmark(benchmark.Config(**settings), data)


def counts(examples, label, values):
    return examples.groups[examples.labels == label].bincount(minlength=values).tolist()


def summary(benchmark, model_after):
    """Metrics and details, where `model_after(t)` maps images to labels."""
    scores = []
    for t in range(len(benchmark.tasks)):
        predictor = Predictor(lambda images, t=t: torch.eye(10)[model_after(t)(images)], CPU)
        scores.append(benchmark.score(predictor, range(t, t + 1)) | {"learned": t + 1})
    return benchmark.summarise(scores, predictor)


@pytest.mark.parametrize(("chunked", "others"), [(True, [4] + [7] * 8), (False, [6] * 3 + [7] * 6)])
def test_conflicting_images_are_shared_out_as_each_source_does(chunked, others):
    labels = torch.zeros(400, dtype=torch.long)
    values = plant_bias(labels, torch.tensor([3]), 0.85, 10, torch.Generator(), chunked)
    assert values.bincount()[3] == 340
    assert sorted(values.bincount().tolist()) == [*others, 340]


def test_the_mnist_stream_stays_the_one_that_results_were_measured_on():
    mnist = build(BiasedMnist, None, packaged_sample=True, bias=0.95, direction=-1, test_images=333)
    assert mnist.fingerprint == "00824e45a8be386f"


def test_reading_only_the_current_colour_forgets_the_whole_shortcut():
    palette = torch.tensor(list(COLOURS.values()))

    def model_after(t):
        return lambda x: (
            ((x.flatten(2).amin(2)[:, None] == palette).all(2).int().argmax(1) - t - 1) % 10
        )

    mnist = build(BiasedMnist, None, packaged_sample=True, bias=1)
    metrics, details = summary(mnist, model_after)
    assert details["shape_absent"] == {"before": [100] * 9, "after": [0] * 9, "terms": 9}
    assert metrics["benign_forgetting_rate"] == pytest.approx(100 / 90)
    assert (metrics["aligned_accuracy"], metrics["conflicting_accuracy"]) == (100, 0)
    assert (metrics["forgetting"], metrics["average_accuracy"]) == (100, 10)


@pytest.fixture(scope="module")
def cifar():
    """Sorted by class, in which every image is the same."""
    pictures = torch.randint(256, (10, 3, 32, 32), generator=torch.Generator().manual_seed(0))
    labels = (torch.arange(10).repeat_interleave(each) for each in (100, 30))
    return pictures.byte(), tuple(TensorDataset(pictures.byte()[part], part) for part in labels)


def test_cifar_slides_as_the_papers_text_says(cifar):
    pictures, data = cifar
    stream = build(BiasedCifar10, data, bias=1, severity=4)
    published = {
        (0, 0): "snow", (0, 1): "frost", (0, 9): "saturate",
        (1, 0): "frost", (1, 1): "fog", (1, 9): "snow", (2, 4): "elastic_transform",
    }  # fmt: skip
    for (task, label), name in published.items():
        train = stream.tasks[task].train
        expected = unswayed.corrupt(pictures[label][None], name, 4, STREAM_SEED)
        assert (train[train.labels == label].images() == expected).all()


def test_cifar_blocks_follow_the_data_and_a_cut_test_set_stays_even(cifar):
    stream = build(BiasedCifar10, cifar[1], test_images=200)
    assert [len(task.train) for task in stream.tasks] == [80] * 10
    assert [len(bias.validation) for bias in stream.biases] == [20] * 10
    assert [counts(stream.test, label, 10) for label in range(10)] == [[2] * 10] * 10
    assert "80 training images a task and 200 test images" in stream.notes[0]
    metrics, details = summary(stream, lambda t: lambda x: torch.zeros(len(x)).long())
    assert metrics["unbiased_accuracy"] == 10
    assert "benign_forgetting_rate" not in metrics
    assert "shape_absent" not in details
    with pytest.raises(UnswayedError, match=r"1,010 training images.*has 10 and 1,000"):
        build(BiasedCifar10, cifar[1], images_per_task=101)


def pacs_tree(root, sizes):
    for (name, each), domain in product(sizes.items(), DOMAINS):
        content = jpeg_of(name, 32, 32)
        for number in range(each.get(domain, each["photo"])):
            write(root / domain / name / f"{number}.jpg", content)
    return root


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    sizes = {name: {"photo": 10} for name in "cde"}
    sizes |= {"a": {"photo": 100}, "b": {"photo": 100, "sketch": 60}}
    return pacs_tree(tmp_path_factory.mktemp("pacs"), sizes)


def test_each_pacs_task_ties_each_class_to_the_next_domain(pacs):
    stream = build(BiasedPacs, pacs, size=32)
    # 70 images are left of class a's cells, and 42 of b's scarcest. A fifth is held out.
    mixes = {0: ([3, 3, 3, 47], [1, 1, 1, 11]), 1: ([2, 2, 2, 28], [0, 1, 1, 6])}
    for t, (task, bias) in enumerate(zip(stream.tasks, stream.biases, strict=True)):
        for label, expected in mixes.items():
            for examples, mix in zip((task.train, bias.validation), expected, strict=True):
                assert sorted(counts(examples, label, 4)) == mix
        for label in range(5):
            assert torch.tensor(counts(task.train, label, 4)).argmax() == (label + t) % 4
            assert bias.aligned[label].nonzero().tolist() == [[(label + t) % 4]]
    assert counts(stream.test, 1, 4) == [30, 30, 30, 18]


def test_no_pacs_image_is_used_twice_and_both_benchmarks_test_alike(pacs):
    stream = build(BiasedPacs, pacs, size=32)
    parts = [*(t.train for t in stream.tasks), *(b.validation for b in stream.biases), stream.test]
    assert set(Counter(torch.cat([part.rows for part in parts]).tolist()).values()) == {1}
    for part in parts:
        for row, label, domain in zip(part.rows, part.labels, part.groups, strict=True):
            assert part.source.files[row].parts[-3:-1] == (DOMAINS[domain], "abcde"[label])
    other = build(Pacs, pacs, size=32, steps=2).held_out()
    assert set(torch.cat([e.rows for e in other]).tolist()) == set(stream.test.rows.tolist())


def test_a_thin_pacs_cell_is_named(tmp_path):
    pacs_tree(tmp_path, {"cat": {"photo": 8}, "dog": {"photo": 8, "cartoon": 4}})
    with pytest.raises(UnswayedError, match="cartoon/dog has too few"):
        build(BiasedPacs, tmp_path)


# Face n has combination n mod 16 of these, in the real file's columns.
COLUMNS = {20: "Male", 18: "Heavy_Makeup", 9: "Blond_Hair", 8: "Black_Hair"}
FACES = 160


def has(number, attribute):
    return number >> list(COLUMNS.values()).index(attribute) & 1


def annotations():
    def row(number):
        signs = (has(number, COLUMNS[c]) if c in COLUMNS else c % 2 for c in range(40))
        return f"{number}.jpg  " + " ".join("1" if sign else "-1" for sign in signs)

    header = " ".join(COLUMNS.get(column, f"Other_{column}") for column in range(40))
    return "\n".join([str(FACES), header, *map(row, range(FACES))]) + "\n"


# Women: 3 with make-up (1 blond) and 1 without. Men: 1 with make-up and 3 without (2 black-haired).
TEST_LIST = (2, 6, 18, 0, 3, 1, 9, 25)
LISTED = (range(32, 64), range(64, 96), range(96, 128), TEST_LIST)


def write_lists(folder, listed=LISTED):
    for name, numbers in zip(LISTS, listed, strict=False):
        lines = (f"celebA-HQ/{IMAGES}/{n}.jpg,{has(n, 'Male')}\n" for n in numbers)
        write(folder / name, "".join(lines).encode())


@pytest.fixture(scope="module")
def face_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    for number in range(FACES):
        write(folder / f"{number}.jpg", jpeg_of(number, 40, 40, noise=0))
    return folder


@pytest.fixture
def celeba(tmp_path, face_images):
    write(tmp_path / "data" / ANNOTATIONS, annotations().encode())
    (tmp_path / "data" / IMAGES).symlink_to(face_images)
    return tmp_path / "data"


def numbers_in(examples, root):
    """Which faces these are, from their pixels."""
    source = read_faces(root).source(32)
    every = type(examples).of(source, torch.zeros(len(source))).images()
    return [int((every == image).flatten(1).all(1).nonzero()) for image in examples.images()]


def test_sampled_celeba_tasks_are_fully_biased_balanced_and_disjoint(celeba):
    stream = build(BiasedCeleba, celeba, size=32, test_images=12, images_per_task=20)
    first, second, test = (
        numbers_in(e, celeba) for e in (*(t.train for t in stream.tasks), stream.test)
    )
    assert len({*first, *second, *test}) == 20 + 20 + 12
    for task, numbers in zip(stream.tasks, (first, second), strict=True):
        assert task.train.labels.tolist() == [has(n, "Male") for n in numbers]
        assert task.train.labels.sum() == 10
        assert task.horizon == 2
    assert all(has(n, "Heavy_Makeup") != has(n, "Male") for n in first)
    assert all(has(n, "Black_Hair") == has(n, "Male") != has(n, "Blond_Hair") for n in second)
    assert shortcut_accuracy(stream.test) == {"make-up": 50, "hair colour": 50}
    assert "third task is left out" in stream.notes[0]
    assert "smaller than published" in stream.notes[1]


def test_celeba_follows_the_lists_and_scores_each_group(celeba):
    write_lists(celeba / "CELEBA-BIASED")
    stream = build(BiasedCeleba, celeba, size=32)
    parts = (*(task.train for task in stream.tasks), stream.test)
    assert [numbers_in(part, celeba) for part in parts] == list(map(sorted, LISTED))

    def make_up_alone(images):
        seen = type(stream.test).of(images, torch.zeros(len(images)))
        return [1 - has(n, "Heavy_Makeup") for n in numbers_in(seen, celeba)]

    metrics, details = summary(stream, lambda t: make_up_alone)
    assert details["test_counts"] == [[1, 0, 2, 0, 0, 1], [0, 0, 1, 0, 2, 1]]
    assert details["test_correct"][-1] == [[1, 0, 2, 0, 0, 0], [0, 0, 0, 0, 2, 1]]
    assert details["shortcut_accuracy"] == {"make-up": 75, "hair colour": 100 * (3 + 5 / 2) / 8}
    assert metrics == {
        "unbiased_accuracy": 75,
        "final_accuracy": 75,
        "worst_group_accuracy": 0,
        "aligned_accuracy": 100,
        "conflicting_accuracy": (0 + 60) / 2,
    }


def test_celeba_can_hold_images_out_and_can_do_without_annotations(celeba):
    write_lists(celeba)
    (celeba / ANNOTATIONS).unlink()
    stream = build(BiasedCeleba, celeba, size=32, validation=True)
    for task, bias in zip(stream.tasks, stream.biases, strict=True):
        assert (len(task.train), len(bias.validation)) == (28, 4)
        assert not torch.isin(task.train.rows, bias.validation.rows).any()
    metrics, _ = summary(stream, lambda t: lambda x: torch.ones(len(x)).long())
    assert metrics["validation_accuracy"] == 50
    assert "aligned_accuracy" not in metrics
    assert "no scores by group" in stream.notes[0]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        lambda text: text.replace("  ", "\t").replace(",", ";").rstrip(),
        lambda text: text.replace("160\nOther_0", "image_id Other_0").replace(" ", ","),
        lambda text: text.replace("/", "\\"),
    ],
    ids=["windows", "blank lines", "other separators", "csv", "backslashes"],
)
def test_annotations_and_lists_read_alike_however_they_were_saved(celeba, save):
    def read():
        faces = read_faces(celeba)
        return faces.names, [t.tolist() for t in (*faces.attributes.values(), *faces.lists)]

    write_lists(celeba)
    clean = read()
    for path in celeba.glob("*.txt"):
        path.write_bytes(save(path.read_text()).encode())
    assert read() == clean


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (ANNOTATIONS, lambda text: text[:-9], "Line 162 of .* 40 values"),
        (ANNOTATIONS, lambda text: text.replace("0.jpg  -1", "0.jpg ", 1), "Line 3 of"),
        (ANNOTATIONS, lambda text: text.partition("159.jpg")[0], "159 rows, and should have 160"),
        (ANNOTATIONS, lambda text: text.replace("Other_30", "Other 30"), "Line 3 of .* 41 values"),
        (ANNOTATIONS, lambda text: text.replace("Male", "Man"), "Line 2 of .* Male"),
        (ANNOTATIONS, lambda text: text.replace("\n3.jpg", "\n2.jpg"), "Line 6 of .* new file"),
        (ANNOTATIONS, lambda text: text.encode("utf-16").decode("latin-1"), "not UTF-8"),
        (LISTS[0], lambda text: "", "is empty"),
        (LISTS[0], lambda text: text.replace(",0", ",female"), "Line 1 of .* 0 or 1"),
        (LISTS[0], lambda text: text.replace("32.jpg,0", "32.jpg,1"), "another Male value"),
        (LISTS[0], lambda text: text + "999.jpg,1", "999.jpg, from .* is missing"),
        (LISTS[3], lambda text: text + "32.jpg,0", "32.jpg is in celeba_train_1.txt and again"),
    ],
)
def test_a_faulty_annotation_is_named(celeba, name, spoil, message):
    write_lists(celeba)
    (celeba / name).write_bytes(spoil((celeba / name).read_text()).encode("latin-1"))
    with pytest.raises(UnswayedError, match=message):
        read_faces(celeba)


def test_missing_celeba_files_are_named(celeba):
    with pytest.raises(UnswayedError, match="Task 1 needs 2 faces"):
        build(BiasedCeleba, celeba, test_images=FACES)
    (celeba / IMAGES).unlink()
    with pytest.raises(UnswayedError, match=f"has no {IMAGES}/"):
        read_faces(celeba)
    (celeba / IMAGES).mkdir()
    with pytest.raises(UnswayedError, match=r"lacks \d+\.jpg"):
        build(BiasedCeleba, celeba, test_images=12)
    write_lists(celeba, LISTED[:3])
    with pytest.raises(UnswayedError, match=r"but not celeba_test\.txt"):
        read_faces(celeba)


def test_a_run_without_held_out_images_is_reported(celeba, tmp_path):
    write_lists(celeba)
    result = unswayed.run(
        "biased-celeba-hq", "finetune", data=celeba, scale="smoke", out=tmp_path / "run", quiet=True
    )
    record = json.loads((result.folder / "results.json").read_text())
    assert record["accuracy_matrix"] == [[None] * 3] * 3
    assert "Make-up alone scores <b>75%</b>" in result.report.read_text()
