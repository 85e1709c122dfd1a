"""The settings that a model is created with, and keeps."""

from unswayed.core import Classifier, Debiasing, Method, Options, Recipe
from unswayed.options import overlay, require_tables
from unswayed.storage import Json

DEFAULT_METHOD = "analytic"
TRAINED_BACKBONE = "timm/resnet18.a1_in1k"
"""The default where the method trains its backbone, which a CPU can do with this one."""

TABLES = ("method", "training", "debiasing")
RECIPE = {"optimiser": "adamw", "weight_decay": 0.01, "schedule": "cosine", "warmup_epochs": 0.5}
FROM_TRAINED_WEIGHTS = {"epochs": 10, "learning_rate": 2e-4, "head_rate_factor": 10}
FROM_SCRATCH = {"epochs": 30, "learning_rate": 2e-3}


def resolve(method: type[Method], pretrained: bool, changes: Json) -> Json:
    """Every value of every table, from the defaults and the user's `changes`."""
    defaults = {
        "method": method.by_scale.get("small", {}),
        "training": RECIPE | (FROM_TRAINED_WEIGHTS if pretrained else FROM_SCRATCH),
    }
    defaults = overlay(defaults, method.defaults("learn", pretrained))
    return changed(method, defaults | ({"debiasing": {}} if method.debiased else {}), changes)


def changed(method: type[Method], tables: Json, changes: Json) -> Json:
    require_tables(changes, TABLES)
    kinds: Json = dict(zip(TABLES, (method.Config, Recipe, Debiasing.Config), strict=True))
    parsed: dict[str, Options] = {
        name: kinds[name].parse(table, name) for name, table in overlay(tables, changes).items()
    }
    return {name: options.model_dump(mode="json") for name, options in parsed.items()}


def build_method(method: type[Method], classifier: Classifier, tables: Json) -> Method:
    built = method(classifier, Recipe(**tables["training"]), method.Config(**tables["method"]))
    if "debiasing" in tables:
        built.debiasing = Debiasing(Debiasing.Config(**tables["debiasing"]), classifier.inputs.size)
    return built
