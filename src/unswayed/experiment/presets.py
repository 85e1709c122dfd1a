"""A benchmark's default settings, from benchmarks/presets/<benchmark>.toml.

A preset has a table for each scale, in the form of a --config file, and `all` under every scale.
Over a scale lie its `by_backbone.<name>` table, the method's `defaults`, and then
`by_method.<name>` for the method and each of its ancestors. `extends` names a preset that lies
under the whole file.
"""

import tomllib
from importlib.resources import files

from unswayed.catalog import METHODS
from unswayed.core import Method
from unswayed.errors import unknown_name
from unswayed.networks.named import starts_trained
from unswayed.options import overlay
from unswayed.storage import Json


def preset(benchmark: str, scale: str, method: type[Method], changes: Json) -> Json:
    """The defaults for the backbone that `changes` leaves, with debiasing's only if it is on."""
    scales = _read(benchmark)
    common = scales.pop("all")
    if scale not in scales:
        raise unknown_name("scale", scale, scales)
    values = overlay({"method": method.by_scale.get(scale, {})}, overlay(common, scales[scale]))
    backbone = str(overlay(values, changes)["network"]["backbone"])
    values = overlay(values, values.get("by_backbone", {}).get(backbone, {}))
    values = overlay(values, method.defaults(scale, starts_trained(backbone)))
    for ancestor in reversed(method.__mro__):
        values = overlay(values, values.get("by_method", {}).get(METHODS.name_of(ancestor), {}))
    debiasing = values.pop("debiasing", {})
    if method.debiased or "debiasing" in changes:
        values["debiasing"] = debiasing
    return {name: table for name, table in values.items() if not name.startswith("by_")}


def _read(benchmark: str) -> Json:
    path = files("unswayed.benchmarks") / "presets" / f"{benchmark}.toml"
    scales = tomllib.loads(path.read_text("utf-8"))
    parent = scales.pop("extends", None)
    return overlay(_read(parent), scales) if parent else scales
