"""Every command in the manual runs, at the smallest scale, among the files that it names.

test_docs.py runs the two guides' commands as they stand.
"""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from test_biased_benchmarks import annotations
from test_docs import PAGES, blocks
from test_published_data import write_shard
from trees import jpeg_of, write

import unswayed
from unswayed.catalog import METHODS
from unswayed.cli import main
from unswayed.data.celeba import ANNOTATIONS, IMAGES
from unswayed.data.pacs import DOMAINS
from unswayed.experiment.settings import Settings
from unswayed.networks.zoo import Timm

pytestmark = pytest.mark.xdist_group("doc commands")

CLASSES = [f"class{number}" for number in range(6)]
SMALL_NETWORK = "--backbone pooled-cnn"
CHEAPER = {
    "^run": f"--scale smoke --device cpu {SMALL_NETWORK}",
    "^run (?!.*--data).*cifar100": "--data DATA",
    "^run biased-cifar10": "--data cifar10",
    "^reproduce": "--scale smoke --seeds 1 --set network.backbone=pooled-cnn",
    "^reproduce (?!lwp-2)": "--dry-run",
    "^landscape": "--points 3 --images 8",
    "^learn .*--from": "--size 32 --generic-backbone timm/test_vit",
    "^learn .*--adapt": "--backbone timm/test_vit --size 32 --epochs 1",
    "^audit": "--sample 8",
}
"""Options that are added to the commands which match."""
ONLY_CHECKED = {
    "--devices|imagenet1000": "unswayed.experiment.run.launch",
    "^stylize train": "unswayed.stylizer.training.train_stylizer",
}
"""These need GPUs, ImageNet or an hour, so they stop once their options are accepted."""


class Accepted(Exception):
    pass


def commands(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"\bunswayed (.+)", text)]


def pictures(folder, classes, count, first=0):
    for name in classes:
        for n in range(first, first + count):
            write(Path(folder, name, f"{n}.jpg"), jpeg_of(name, 32, 32, noise=40, seed=n))


def write_data_sets():
    for folder, count, each in [("data/cifar100", 100, 2), ("cifar10", 10, 40)]:
        Path(folder).mkdir(parents=True)
        labels = list(range(count)) * each
        images = [jpeg_of(label, 32, 32, seed=row) for row, label in enumerate(labels)]
        for split in ("train", "test"):
            names = list(map(str, range(count)))
            write_shard(Path(folder, f"{split}.parquet"), labels, images, names)
    rows = ["path,label,group"]
    for place, domain in enumerate(DOMAINS):
        pictures(f"pacs/{domain}", CLASSES[:2], 8, first=8 * place)
        rows += [f"{path},{path.parent.name},{domain}" for path in Path("pacs", domain).glob("*/*")]
    Path("labels.csv").write_text("\n".join(rows))
    write(Path("CelebAMask-HQ", ANNOTATIONS), annotations().encode())
    for name in re.findall(r"\d+\.jpg", annotations()):
        write(Path("CelebAMask-HQ", IMAGES, name), jpeg_of(name, 32, 32))


def write_classifiers():
    torch.save(torchvision.models.resnet18(num_classes=2).state_dict(), "resnet18.pth")
    torch.save(timm.create_model("convnext_tiny", num_classes=2).state_dict(), "best.ckpt")
    small = timm.create_model("test_vit", num_classes=2)
    timm.models._hub.save_for_hf(small, "timm-folder", {"label_names": ["a", "b"]})
    Path("classes.txt").write_text("a\nb\n")
    Path("classes.json").write_text(json.dumps(["a", "b"]))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("manual"))
        write_data_sets()
        write_classifiers()
        patch.setattr(Timm, "trained", Timm.untrained)  # so that nothing is downloaded
        for place, name in enumerate(["photos", "new-images", "test-images", "more-photos"]):
            pictures(name, CLASSES if name == "photos" else CLASSES[:2], 6, first=6 * place)
        for name in ("photo.jpg", "gravel.jpg"):
            write(Path(name), jpeg_of(name, 40, 48, noise=40))
        learner = unswayed.Learner("finetune", "pooled-cnn", quiet=True)
        learner.learn("photos", epochs=1)
        learner.save("first-version")
        pictures("corrected", CLASSES[:1], 2, first=30)
        shutil.copy("photos/class5/0.jpg", "corrected/class0")
        for data, model in (("photos", "editable"), ("more-photos", "other-site")):
            learner = unswayed.Learner(backbone="timm/test_vit", size=32, quiet=True)
            learner.learn(data)
            learner.save(model)
        for method in ("ccil", "shape-texture"):
            options = {"scale": "smoke", "backbone": "pooled-cnn", "quiet": True}
            unswayed.run("cifar100", method, data="data/cifar100", out=f"runs/{method}", **options)
        yield folder


def filled_in(words):
    """With the options that make it quick, and real paths for the manual's capitals."""
    line = shlex.join(words)
    for pattern, options in CHEAPER.items():
        words = words + options.split() * bool(re.search(pattern, line))
    data = "new-images" if words[0] in ("learn", "audit") else "data/cifar100"
    if "--from" in words:
        shutil.rmtree("imported", ignore_errors=True)
    model = "imported" if "--from" in words else "model"
    paths = {"DATA": data, "$IMAGENET": data, "MODEL": model}
    return [paths.get(word, word) for word in words]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if commands(page) and page.stem not in ("running", "tutorial")],
    ids=lambda page: page.name,
)
def test_a_pages_commands_and_snippets(page, workspace, monkeypatch):
    def accept(*_, **__):
        raise Accepted

    shutil.rmtree("model", ignore_errors=True)
    shutil.copytree(
        "editable" if page.stem in ("editing", "default-model") else "first-version", "model"
    )
    for words in commands(page):
        line = shlex.join(words)
        if stop := next((v for k, v in ONLY_CHECKED.items() if re.search(k, line)), None):
            with monkeypatch.context() as patch:
                patch.setattr(stop, accept)
                with pytest.raises(Accepted):
                    main(filled_in(words))
        else:
            fails_a_threshold = "--min-accuracy" in words  # one epoch on noise is not enough
            assert main(filled_in(words)) in (0, int(fails_a_threshold)), line
    for snippet in blocks(page, "python") if page.stem != "learning" else ():
        exec(snippet, {})


def test_the_settings_for_ccils_own_run():
    (text,) = blocks("methods.md", "toml")
    settings = Settings.resolve("cifar100", METHODS.load("ccil"), "paper", 0, tomllib.loads(text))
    assert (settings.method.exemplars_in_all, settings.training.later_epochs) == (2000, 120)
