import argparse
import copy
import json

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

import unswayed
from unswayed.errors import UnswayedError
from unswayed.networks import zoo
from unswayed.networks.checkpoints import class_names
from unswayed.networks.imported import import_classifier
from unswayed.networks.named import build_classifier, full_name, new_classifier
from unswayed.networks.saved import describe, load_model, rebuild, save_model
from unswayed.networks.taps import tapped
from unswayed.preprocessing import Overrides, Preprocessing

NAMES = ("dog", "cat", "émeu")
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def trained(model):
    """With statistics of its own, so that its outputs depend on the image."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    if list(model.buffers()):
        with torch.no_grad():
            model(torch.randn(4, 3, 64, 64))
    return model.eval()


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    model = torchvision.models.resnet18()
    model.fc = nn.Sequential(nn.Dropout(), nn.Linear(512, 3))
    return trained(model)


@pytest.fixture(scope="module")
def small():
    torch.manual_seed(0)
    return trained(timm.create_model("test_resnet", num_classes=3))


@torch.no_grad()
def assert_same_logits(classifier, original, mean=MEAN, deviation=DEVIATION):
    images = torch.rand(2, 3, *classifier.inputs.size)
    expected = original(torchvision.transforms.functional.normalize(images, mean, deviation))
    torch.testing.assert_close(classifier(images).logits, expected, rtol=1e-3, atol=1e-4)


def test_a_torchvision_file_is_recognised_and_reopens_with_the_same_logits(resnet, tmp_path):
    torch.save(resnet.state_dict(), tmp_path / "a.pth")
    classifier, name = import_classifier(tmp_path / "a.pth", None, NAMES, None)
    assert (name, classifier.classes) == ("torchvision/resnet18", NAMES)
    assert classifier.inputs == Preprocessing((224, 224), MEAN, DEVIATION, 224 / 256)
    save_model(tmp_path, classifier, name)
    assert load_model(tmp_path).inputs == classifier.inputs
    assert_same_logits(load_model(tmp_path), resnet)


@pytest.mark.parametrize(
    ("file", "prefix", "key"),
    [
        ("a.safetensors", "", None),
        ("a.bin", "_orig_mod.module.", None),
        ("a.ckpt", "model._orig_mod.", "state_dict"),
        ("a.pt", "module.", "model"),
    ],
)
def test_weights_are_read_as_people_save_them(small, tmp_path, file, prefix, key):
    half = copy.deepcopy(small).half()
    state = {prefix + name: tensor for name, tensor in half.state_dict().items()}
    if file.endswith("safetensors"):
        safetensors.torch.save_file(state, tmp_path / file)
    else:
        extras = {"args": argparse.Namespace(lr=1), "class_to_idx": {"b": 1, "c": 0, "a": 2}}
        torch.save({key: state, **extras} if key else state, tmp_path / file)
    classifier, _ = import_classifier(tmp_path / file, "test_resnet", None if key else NAMES, 32)
    assert classifier.classes == (("c", "b", "a") if key else NAMES)
    assert_same_logits(classifier, half.float(), *classifier.inputs[1:3])


def test_a_timm_folder_brings_its_names_size_and_preprocessing(tmp_path):
    model = timm.create_model("test_vit", num_classes=3, img_size=48).eval()
    model.pretrained_cfg |= {"mean": (0.1, 0.2, 0.3), "std": (0.3, 0.2, 0.1), "crop_pct": 0.8}
    timm.models._hub.save_for_hf(model, tmp_path, {"label_names": list(NAMES)})
    classifier, name = import_classifier(tmp_path)
    assert (name, classifier.classes) == ("timm/test_vit", NAMES)
    assert (classifier.inputs.size, classifier.inputs.crop_pct) == ((48, 48), 0.8)
    assert_same_logits(classifier, model, (0.1, 0.2, 0.3), (0.3, 0.2, 0.1))

    config = json.loads((tmp_path / "config.json").read_text())
    for change, cause in [
        ({"model_args": {"num_heads": 1}}, "num_heads=1"),
        ({"model_args": {"global_pool": "max"}}, "global_pool='max'"),
        ({"architecture": "local-dir:."}, "not evident"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(UnswayedError, match=cause):
            import_classifier(tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("torchvision/mobilenet_v3_small", {}, 64),
        ("timm/test_efficientnet", {}, 64),
        ("timm/test_vit", {"dynamic_img_size": True}, 64),
    ],
)
def test_a_module_is_imported_and_left_alone(name, options, size):
    library, model = name.split("/")
    create = timm.create_model if library == "timm" else torchvision.models.get_model
    module = trained(create(model, num_classes=3, **options)).train()
    classifier, found = import_classifier(module, None, NAMES, size)
    assert (found, module.training, classifier.backbone.pretrained) == (name, True, True)
    assert not {p.data_ptr() for p in module.parameters()} & {
        p.data_ptr() for p in classifier.parameters()
    }
    assert_same_logits(classifier, module.eval(), *classifier.inputs[1:3])


def test_a_module_that_only_looks_like_a_resnet_is_refused(resnet):
    changed = copy.deepcopy(resnet)
    changed.maxpool = nn.Identity()
    with pytest.raises(UnswayedError, match="other outputs"):
        import_classifier(changed, None, NAMES, 32)


def test_lookalikes_are_never_guessed_between(tmp_path):
    torch.save(timm.create_model("resnetaa50", num_classes=3).half().state_dict(), tmp_path / "a")
    with pytest.raises(UnswayedError, match=r"resnetaa50.*--backbone"):
        import_classifier(tmp_path / "a", None, NAMES)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_mistakes_are_named_and_no_code_runs(small, tmp_path):
    state, file = small.state_dict(), tmp_path / "a.pt"
    for content, architecture, names, cause in [
        (small, "test_resnet", NAMES, r"whole model.*state_dict\(\)"),
        ({"state_dict": state, "x": Trap(tmp_path / "ran")}, None, NAMES, "running their code"),
        ([1, 2], None, NAMES, "no weights"),
        (state, None, NAMES, "not evident.*--backbone"),
        (state, "test_resnet", None, "--classes"),
        (state, "test_resnet", NAMES[:2], "3 outputs, and there are 2"),
        (state, "test_vit", NAMES, "not timm/test_vit: cls_token is missing"),
        (state | {"more.weight": torch.eye(3)}, "test_resnet", NAMES, "one linear layer"),
        (state | {"fc.bias": torch.zeros(3) / 0}, "test_resnet", NAMES, "NaN"),
    ]:
        torch.save(content, file)
        with pytest.raises(UnswayedError, match=cause):
            import_classifier(file, architecture, names)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "\ufeffdog\r\ncat \r\ne\u0301meu\r\n\r\n"),
        ("a.json", '["dog", "cat", "émeu"]'),
        ("a.json", '{"1": "cat", "0": "dog", "2": "émeu"}'),
        ("a.JSON", '{"cat": 1, "dog": 0, "émeu": 2}'),
    ],
)
def test_class_names_in_every_form(tmp_path, file, text):
    (tmp_path / file).write_bytes(text.encode())
    assert class_names(tmp_path / file) == NAMES


@pytest.mark.parametrize("given", [{"a": 1, "b": 2}, {"a": 0, "b": 0}, ["é", "e\u0301"], [["a"]]])
def test_unclear_class_names_are_refused(given):
    with pytest.raises(UnswayedError, match="--classes"):
        class_names(given)


def test_bare_names_are_timms_unless_built_in():
    names = ("resnet18", "resnet50", "resnet18.a1_in1k", "mobilenet_v2")
    full = ["resnet18", "timm/resnet50", "timm/resnet18.a1_in1k", "torchvision/mobilenet_v2"]
    assert list(map(full_name, names)) == full


@pytest.mark.parametrize("name", ["timm/hf-hub:a/b", "hf_hub:a/b", "timm/local-dir:.", "timm/"])
def test_a_saved_description_reaches_only_the_registries(name, monkeypatch):
    monkeypatch.setattr(timm, "create_model", None)
    description = describe(new_classifier("pooled-cnn", Overrides()), name)
    with pytest.raises(UnswayedError, match="no backbone"):
        rebuild(description)


def test_a_description_from_before_centre_still_opens():
    description = describe(new_classifier("pooled-cnn", Overrides()), "pooled-cnn")
    del description["centre"], description["pretrained"]
    classifier = rebuild(description)
    assert (classifier.inputs.size, classifier.inputs.crop_pct) == ((32, 32), 1)
    assert not classifier.backbone.pretrained


def test_a_run_gives_a_pretrained_transformer_its_size_and_normalisation(tmp_path, monkeypatch):
    fetched = []

    def fetch(self, size):
        fetched.append(size)
        return self.untrained(size)

    monkeypatch.setattr(zoo.Timm, "trained", fetch)
    monkeypatch.setattr(zoo.Timm, "inputs", Preprocessing((160, 160), MEAN, DEVIATION))
    options = {"scale": "smoke", "stop_after": 1, "quiet": True, "out": tmp_path}
    unswayed.run("biased-mnist", "finetune", backbone="test_vit3.r160_in1k", **options)
    assert load_model(tmp_path).inputs == Preprocessing((28, 28), MEAN, DEVIATION)
    assert fetched == [(28, 28)]


@pytest.mark.parametrize("name", ["resnet18-pretrained", "torchvision/resnet18", "test_resnet"])
def test_a_resnets_stages_are_tapped_before_their_last_relu(name):
    backbone = build_classifier(name, Preprocessing((32, 32)), "linear").backbone.eval()
    images = torch.randn(2, 3, 32, 32)
    with tapped(backbone) as maps:
        backbone(images)
    assert len(maps) == 4
    for depth, tap in enumerate(maps, 1):
        assert tap.relu().equal(backbone.blocks[:depth](images))
    assert maps[-1].min() < 0 or name != "torchvision/resnet18"
