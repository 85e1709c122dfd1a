"""Tables of settings, as `run` and `learn` both resolve them, and the method that they make."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from unswayed.core.debiasing import Debiasing
from unswayed.core.method import Method
from unswayed.core.recipe import Recipe
from unswayed.networks.classifier import Classifier
from unswayed.options import Options, overlay, require_tables
from unswayed.storage import Json

Kinds = Mapping[str, type[Options]]


def method_kinds(method: type[Method]) -> dict[str, type[Options]]:
    return {"method": method.Config, "training": Recipe, "debiasing": Debiasing.Config}


def resolve(kinds: Kinds, *layers: Json) -> dict[str, Any]:
    """Each table, from `layers` in rising priority. Debiasing's is there only if a layer has it.

    What no layer sets takes its field's default, which is how stored files gain newer settings.
    """
    for layer in layers:
        require_tables(layer, list(kinds))
    values: Json = reduce(overlay, layers, {})
    return {
        name: kind.parse(values.get(name, {}), name)
        for name, kind in kinds.items()
        if name in values or name != "debiasing"
    }


def as_json(tables: Mapping[str, Any]) -> Json:
    return {n: t.model_dump(mode="json") for n, t in tables.items() if isinstance(t, Options)}


def build_method(method: type[Method], classifier: Classifier, tables: Mapping[str, Any]) -> Method:
    built = method(classifier, tables["training"], tables["method"])
    if tables.get("debiasing") is not None:
        built.debiasing = Debiasing(tables["debiasing"], classifier.inputs.size)
    return built
