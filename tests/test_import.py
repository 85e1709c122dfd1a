import argparse
import collections
import copy
import datetime
import functools
import json
import pathlib
import re
import sys
import types
import urllib.error

import numpy as np
import pytest
import safetensors.torch
import timm
import timm.utils
import torch
import torchvision
from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled
from PIL import Image
from torch import nn
from torchvision.transforms.functional import pil_to_tensor, rgb_to_grayscale

import unswayed
from unswayed.data.resize_crop import framed
from unswayed.errors import UnswayedError
from unswayed.networks import zoo
from unswayed.networks.class_names import class_names
from unswayed.networks.downloads import DownloadError
from unswayed.networks.imported import import_classifier
from unswayed.networks.named import build_classifier, full_name, new_classifier
from unswayed.networks.saved import describe, load_model, rebuild, save_model
from unswayed.networks.taps import tapped
from unswayed.preprocessing import Overrides, Preprocessing

NAMES = ("dog", "cat", "émeu")
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TINY = Overrides(size=32)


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
    assert classifier.inputs == Preprocessing(
        (224, 224), MEAN, DEVIATION, 224 / 256, "center", "bilinear"
    )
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
    classifier, _ = import_classifier(tmp_path / file, "test_resnet", None if key else NAMES, TINY)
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
        ({"model_args": {"features_only": True}}, "features_only=True"),
        ({"model_args": {"global_pool": ""}}, "global_pool=''"),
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
    classifier, found = import_classifier(module, None, NAMES, Overrides(size=size))
    assert (found, module.training, classifier.backbone.pretrained) == (name, True, True)
    assert not {p.data_ptr() for p in module.parameters()} & {
        p.data_ptr() for p in classifier.parameters()
    }
    assert_same_logits(classifier, module.eval(), *classifier.inputs[1:3])


def test_a_module_that_only_looks_like_a_resnet_is_refused(resnet):
    changed = copy.deepcopy(resnet)
    changed.maxpool = nn.Identity()
    with pytest.raises(UnswayedError, match="other outputs"):
        import_classifier(changed, None, NAMES, TINY)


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


@pytest.mark.parametrize(
    "text",
    [
        "0 dog|1 cat|2 émeu",
        "0: dog|1: cat|2: émeu",
        '2,émeu|0,"dog"|1,cat',
        "1. dog|2. cat|3. émeu",
        "1\tdog|2\tcat|3\témeu",
        "[0] dog|[1] cat|[2] émeu",
        "00 - dog|01 - cat|02 - émeu",
        "dog 0|cat 1|émeu 2",
        "dog,0|cat,1|émeu,2",
        "{0: 'dog',| 1: 'cat',| 2: 'émeu'}",
    ],
)
def test_row_numbers_are_no_part_of_a_name(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.replace("|", "\n").encode())
    assert class_names(tmp_path / "a.txt") == NAMES


@pytest.mark.parametrize(
    "text",
    [
        *("0|1|2", "1 star|2 stars|3 stars", "0 mm|1 mm", "7 up|12 pack", "0 dog|cat", "1:1|2:3"),
        *("0.5 mm|1.5 cm", "1,5 mm|2,5 cm", "0-way|1-lane", "0_ok|1_bad", "grade 0|grade 1"),
    ],
)
def test_numbers_within_names_survive(tmp_path, text):
    (tmp_path / "a.txt").write_text(text.replace("|", "\n"))
    assert class_names(tmp_path / "a.txt") == tuple(text.split("|"))


@pytest.mark.parametrize("text", ["1 dog|2 cat", "0 dog|1 cat|3 ant", "0: dog|0: cat"])
def test_doubtful_numbers_are_refused(tmp_path, text):
    (tmp_path / "a.txt").write_text(text.replace("|", "\n"))
    with pytest.raises(UnswayedError, match=r"dog'.*JSON list"):
        class_names(tmp_path / "a.txt")
    assert class_names(text.split("|")) == tuple(text.split("|"))


def test_rows_that_share_a_name_stay_apart():
    assert class_names(["crane", "dog", "crane"]) == ("crane (0)", "dog", "crane (2)")


@pytest.mark.parametrize("given", [{"a": 1, "b": 2}, {"a": 0, "b": 0}, ["é", "e\u0301"], [["a"]]])
def test_unclear_class_names_are_refused(given):
    with pytest.raises(UnswayedError, match="--classes"):
        class_names(given)


def saved(tmp_path, content, file="a.pth", **options):
    torch.save(content, tmp_path / file, **options)
    return tmp_path / file


def reopened(source, architecture=None, names=NAMES, overrides=None):
    """The import, after its description has been through JSON."""
    classifier, name = import_classifier(source, architecture, names, overrides)
    rebuilt = rebuild(json.loads(json.dumps(describe(classifier, name))))
    rebuilt.load_state_dict(classifier.state_dict())
    return rebuilt.eval()


def varied(model):
    """No layer is left at zero or at the identity, as some start."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                scale = 0.1 if tensor.dim() == 1 else 0.02
                tensor += scale * (torch.rand_like(tensor) - 0.5 * ("running_var" not in name))
    return model.eval()


@torch.no_grad()
def assert_same_on_pictures(classifier, model, transform, mode="RGB"):
    """Oblong noise, on which one pixel's shift or another filter shows."""
    for shape in [(90, 131), (140, 77)]:
        picture = Image.fromarray(
            np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1")
        )
        frame = pil_to_tensor(framed(picture, classifier.inputs))[None]
        expected = transform(picture.convert(mode))[None]
        pixels = (expected - classifier.offset) / classifier.gain
        levels = pixels * 255 - (frame if mode == "RGB" else rgb_to_grayscale(frame.float()))
        assert levels.abs().mean() < 0.5  # rounding
        torch.testing.assert_close(classifier(pixels).logits, model(expected), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("test_resnet", {"img_size": 64, "mean": [0.4], "std": [0.2], "crop_pct": 0.9}),
        ("test_resnet", {"input_size": [3, 48, 64], "crop_pct": 0.93, "crop_mode": "squash"}),
        ("test_resnet", {"img_size": 56, "gp": "max", "interpolation": ""}),
        ("test_resnet", {"img_size": 56, "gp": "catavgmax", "crop_mode": "border"}),
        (
            "test_resnet",
            {"img_size": 56, "model_kwargs": {"output_stride": 8, "act_layer": "gelu"}},
        ),
        ("test_resnet", {"input_size": [1, 48, 48], "mean": [0.3], "std": [0.4]}),
        ("test_efficientnet", {"img_size": 48, "gp": "avgmax", "bn_eps": 0.1, "bn_momentum": 0.3}),
        ("test_convnext", {"img_size": 64, "gp": "max", "interpolation": "bilinear"}),
        ("test_vit", {"gp": "avg", "model_kwargs": {"img_size": 48, "num_heads": 1}}),
        (
            "test_vit",
            {
                "input_size": [3, 32, 64],
                "crop_mode": "border",
                "model_kwargs": {"img_size": (32, 64)},
            },
        ),
        ("resnet10t.c3_in1k", {}),
    ],
)
def test_timms_checkpoints_answer_as_in_timm(tmp_path, name, args):
    torch.manual_seed(0)
    kwargs = {"global_pool": args.get("gp"), "bn_eps": args.get("bn_eps")}
    kwargs |= {"in_chans": args.get("input_size", [3])[0], **args.get("model_kwargs", {})}
    model, average = (varied(timm.create_model(name, num_classes=3, **kwargs)) for _ in range(2))
    optimiser = torch.optim.SGD(model.parameters())
    stored = argparse.Namespace(model=name, **args)
    saver = timm.utils.CheckpointSaver(model, optimiser, stored, average, checkpoint_dir=tmp_path)
    saver.save_checkpoint(0, metric=1.0)

    timm.models.load_checkpoint(model, str(tmp_path / "model_best.pth.tar"))
    size = {"img_size": kwargs.get("img_size")}
    transform = timm.data.create_transform(
        **timm.data.resolve_data_config(size | args, model=model)
    )
    mode = "L" if kwargs["in_chans"] == 1 else "RGB"
    assert_same_on_pictures(reopened(tmp_path), model, transform, mode)


def test_a_tag_in_args_brings_its_preprocessing_even_beside_backbone(tmp_path):
    state = timm.create_model("resnet18", num_classes=3).state_dict()
    for model in ("resnet18.tv_in1k", "hf-hub:timm/resnet18.tv_in1k"):
        file = saved(tmp_path, {"state_dict": state, "args": {"model": model, "img_size": 64}})
        for backbone in (None, "timm/resnet18"):
            classifier, name = import_classifier(file, backbone, NAMES)
            assert (name, classifier.inputs.interpolation) == ("timm/resnet18.tv_in1k", "bilinear")


def test_args_yaml_describes_the_weights_beside_it(small, tmp_path):
    file = saved(tmp_path, small.state_dict())
    (tmp_path / "args.yaml").write_text("model: test_resnet\ngp: null\nimg_size: 40\nstd: [0.1]\n")
    inputs = reopened(file).inputs
    assert (inputs.size, inputs.deviation) == ((40, 40), (0.1, 0.1, 0.1))
    (tmp_path / "args.yaml").write_text("model: yolo\nimgsz: 40\nstd: [0.1]\n")
    assert reopened(file, "test_resnet").inputs.deviation == small.pretrained_cfg["std"]


@pytest.mark.parametrize("updates", [0, 1])
def test_torchvisions_reference_checkpoints(resnet, tmp_path, updates):
    average = torch.optim.swa_utils.AveragedModel(resnet)
    average.n_averaged += updates
    average.module.fc[1].bias.data += torch.arange(3)
    args = {"model": "resnet18", "val_resize_size": 50, "val_crop_size": 44}
    content = {"model": resnet.state_dict(), "model_ema": average.state_dict()}
    args = argparse.Namespace(**args, interpolation="bicubic", train_crop_size=32, model_ema=True)
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms(
        crop_size=44, resize_size=50, interpolation=torchvision.transforms.InterpolationMode.BICUBIC
    )
    classifier = reopened(saved(tmp_path, content | {"args": args}))
    assert_same_on_pictures(classifier, average if updates else resnet, transform)


def test_torchvisions_own_transform_is_kept(resnet):
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    assert_same_on_pictures(reopened(resnet), resnet, transform)


@pytest.mark.parametrize(
    ("args", "cure"),
    [
        ({"mean": [124, 116, 104]}, {"mean": (0.1, 0.2, 0.3)}),
        ({"std": "auto"}, {"deviation": (0.1, 0.2, 0.3)}),
        ({"crop_pct": 1.15}, {"crop": 0.9}),
        ({"crop_mode": "rrc"}, {"crop_mode": "border"}),
        ({"interpolation": "random"}, {"interpolation": "nearest"}),
        ({"img_size": -1}, {"size": 32}),
        ({"input_size": 96}, {"size": 32}),  # the head's width
        ({"in_chans": 4}, None),
        ({"input_img_mode": "YCbCr"}, None),
        ({"naflex_loader": True}, None),
        ({"model_kwargs": {"pretrained_cfg_overlay": {"mean": [0, 0, 0]}}}, None),
        ({"model_kwargs": {"wings": 2}}, None),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_named(small, tmp_path, args, cure):
    file = saved(tmp_path, {"state_dict": small.state_dict(), "args": args})
    with pytest.raises(UnswayedError, match=next(iter(args.get("model_kwargs", args)))):
        import_classifier(file, "test_resnet", NAMES)
    if cure:
        inputs = reopened(file, "test_resnet", overrides=Overrides(**cure)).inputs
        assert Overrides(**cure).applied_to(inputs) == inputs


def test_torchvision_cannot_take_timms_pooling(resnet, tmp_path):
    file = saved(tmp_path, {"model": resnet.state_dict(), "args": {"gp": "max"}})
    with pytest.raises(UnswayedError, match="global_pool='max'"):
        import_classifier(file, None, NAMES)


def test_arguments_in_a_folder_or_a_module_are_honoured_or_harmless(tmp_path):
    options = {"bn_momentum": 0.3, "drop_path_rate": 0.1, "num_classes": 3}
    for name, changes in [("", {}), ('{"global_pool": "max"}', {"global_pool": "max"})]:
        model = varied(timm.create_model("test_efficientnet", **options, **changes))
        timm.models._hub.save_for_hf(model, tmp_path, model_args=options | changes)
        for source in (model, tmp_path):
            classifier, found = import_classifier(source, None, NAMES, TINY)
            assert found == f"timm/test_efficientnet{name}"
            assert_same_logits(classifier, model, *classifier.inputs[1:3])


@pytest.mark.parametrize("key", ["checkpoint_path", "pretrained_cfg_overlay", "pretrained"])
def test_a_names_arguments_never_load_anything(key, monkeypatch):
    monkeypatch.setattr(timm, "create_model", None)
    with pytest.raises(UnswayedError, match=f"{key}='x'"):
        build_classifier(f'timm/test_vit{{"{key}": "x"}}', Preprocessing((32, 32)), "linear")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deit_tiny_distilled_patch16_224", {"depth": 1, "img_size": 32}),
        ("pit_ti_distilled_224", {"depth": [1, 1, 1]}),
        ("levit_128s", {"depth": [1, 1, 1]}),
        ("repvit_m0_9", {"depth": [1, 1, 1, 1]}),
    ],
)
def test_distilled_models_keep_both_heads(tmp_path, name, options):
    model = varied(timm.create_model(name, num_classes=3, **options))
    content = {"model": model.state_dict(), "args": {"model": name, "model_kwargs": options}}
    assert_same_logits(reopened(saved(tmp_path, content)), model)


def test_a_distilled_backbone_without_the_argument_averages_its_tokens():
    name = "timm/deit_tiny_distilled_patch16_224"
    assert build_classifier(name, Preprocessing((32, 32)), "linear").head.width == 192


@pytest.mark.parametrize(
    ("names", "classes"), [(["ok", "bad"], ("ok", "bad")), (["bad"], ("not bad", "bad"))]
)
def test_one_logit_is_two_classes(tmp_path, names, classes):
    model = varied(timm.create_model("test_resnet", num_classes=1))
    images = torch.rand(2, 3, 32, 32)
    for source in (saved(tmp_path, model.state_dict()), model, nn.Sequential(model, nn.Sigmoid())):
        classifier = reopened(source, "test_resnet", names, TINY)
        assert classifier.classes == classes
        positive = model(classifier.normalise(images)).sigmoid()
        torch.testing.assert_close(classifier(images).logits.softmax(1)[:, 1:], positive)
    with pytest.raises(UnswayedError, match="one output, so two classes"):
        import_classifier(model, None, NAMES, TINY)


@pytest.mark.parametrize("form", ["whole", "apart", "children", "unused head", "aliased"])
def test_a_lightning_modules_attributes_may_have_any_names(resnet, tmp_path, form):
    body, cut = copy.deepcopy(resnet), nn.Sequential(*list(resnet.children())[:-1])
    body.fc = nn.Linear(512, 1000) if form == "unused head" else nn.Identity()
    parts = {
        "whole": {"net": nn.ModuleDict({"encoder": resnet})},
        "children": {"feature_extractor": cut, "classifier": resnet.fc},
        "aliased": {"resnet": resnet, "trunk": cut, "out": resnet.fc},
    }.get(form, {"probe": resnet.fc, "backbone": body})
    state = nn.ModuleDict(parts | {"ce": nn.CrossEntropyLoss(torch.ones(3))}).state_dict()
    state |= {"valid_acc.tp": torch.ones(3), "best_score": torch.tensor(-torch.inf)}
    settings = {"image_size": 40, "class_names": list(NAMES), "lr": 0.1}
    file = saved(tmp_path, {"state_dict": state, "hyper_parameters": settings, "epoch": 3})
    classifier = reopened(file, names=None)
    assert (classifier.classes, classifier.inputs.size) == (NAMES, (40, 40))
    assert_same_logits(classifier, resnet)


def test_what_else_a_lightning_module_computes_with_is_named(small, tmp_path):
    state = nn.ModuleDict({"net": small}).state_dict()
    teacher = nn.ModuleDict({"teacher": varied(copy.deepcopy(small))}).state_dict()
    for more, cause in [({"temperature": torch.tensor(2.0)}, "temperature"), (teacher, "teacher")]:
        with pytest.raises(UnswayedError, match=cause):
            import_classifier(saved(tmp_path, {"state_dict": state | more}), "test_resnet", NAMES)


@pytest.mark.parametrize("numpy", [b"numpy.core", b"numpy._core"])
@pytest.mark.parametrize("zipped", [True, False])
def test_harmless_objects_are_read_as_data(small, tmp_path, monkeypatch, numpy, zipped):
    module = types.ModuleType("lightning_fabric.utilities.data")
    module.AttributeDict = type("AttributeDict", (dict,), {"__module__": module.__name__})
    for name in ("lightning_fabric", module.__name__):
        monkeypatch.setitem(sys.modules, name, module)
    settings = {"img_size": np.int64(40), "mean": np.array([0.25, 0.5, 0.75], ">f4")}
    content = {
        "state_dict": small.state_dict(),
        "classes": np.array(NAMES, dtype=object if zipped else str),
        "hyper_parameters": module.AttributeDict(settings),
        "scores": [np.float64(0.9), np.bool_(True), np.eye(2), np.zeros(0), np.random.get_state()],
        "history": collections.defaultdict(list, loss=collections.deque([1.0], 5)),
        "run": types.SimpleNamespace(at=datetime.datetime.now(datetime.UTC), v=torch.__version__),
        "paths": (tmp_path, pathlib.PureWindowsPath("C:/a"), range(3)),
        "optimiser": functools.partial(torch.optim.Adam, lr=1),
    }
    file = saved(tmp_path, content, _use_new_zipfile_serialization=zipped)
    if not zipped:
        file.write_bytes(re.sub(rb"numpy\._?core", numpy, file.read_bytes()))
    classifier = reopened(file, "test_resnet", None)
    assert (classifier.classes, *classifier.inputs[:2]) == (NAMES, (40, 40), (0.25, 0.5, 0.75))


def test_an_unreadable_file_gets_its_true_cause(small, tmp_path):
    state, trap = small.state_dict(), np.array([Trap(tmp_path / "ran")])
    whole = saved(tmp_path, state).read_bytes()
    for content, cause in [
        (whole[:5000], "damaged or incomplete"),
        (b"<html>", "damaged or incomplete"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (saved(tmp_path, state, pickle_protocol=4).read_bytes(), "pickle_protocol"),
        (saved(tmp_path, {"model": state, "x": trap}).read_bytes(), r"their code \(_?io.open\)"),
    ]:
        (tmp_path / "a.pth").write_bytes(content)
        with pytest.raises(UnswayedError, match=cause):
            import_classifier(tmp_path / "a.pth", "test_resnet", NAMES)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("error", "is_download"),
    [
        (LocalEntryNotFoundError("offline"), True),
        (OfflineModeIsEnabled("offline"), True),
        (urllib.error.URLError("no route"), True),
        (urllib.error.HTTPError("url", 503, "busy", None, None), True),
        (urllib.error.HTTPError("url", 404, "gone", None, None), False),
        (PermissionError("read-only cache"), False),
        (TypeError("unexpected keyword"), False),
    ],
)
def test_only_a_failed_download_asks_for_a_connection(monkeypatch, error, is_download):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(timm.models._builder, "load_pretrained", fail)
    cause = "Run once with a connection" if is_download else str(error)
    with pytest.raises(UnswayedError, match=cause) as raised:
        new_classifier("test_resnet", TINY)
    assert isinstance(raised.value, DownloadError) == is_download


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
