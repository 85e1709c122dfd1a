"""An audit's record in plain sentences, the gravest first."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from unswayed.errors import listing
from unswayed.storage import Json


class Cue(NamedTuple):
    title: str
    subject: str
    alone: str
    swapped: str


CUES = {
    "colours": Cue("Colours only", "colour", "shuffled pixels", "colours"),
    "patches": Cue("Patches shuffled", "fine texture or colour", "shuffled patches", "style"),
    "border": Cue("Border only", "the background", "the border", "surroundings"),
}
VERDICTS = {
    "shortcut": "The model leans on {}",
    "partial": "The model draws on {}, though not enough to flag",
    "undecided": "This sample does not settle whether the model leans on {}",
}


class Finding(NamedTuple):
    text: str
    warning: bool = False


def findings(record: Json) -> list[Finding]:
    sections = (_thresholds, _learned, _reliance, _accuracy, _coverage, _cues, _corruptions)
    found = [finding for section in sections for finding in section(record)]
    return sorted(found, key=lambda finding: not finding.warning)


def span(estimate: Json) -> str:
    return f"{round(estimate['low'])} to {round(estimate['high'])}"


def option(threshold: str) -> str:
    return "--" + threshold.replace("_", "-")


def part_name(part: Json) -> str:
    return " in ".join(f"{kind} “{part[kind]}”" for kind in ("class", "group") if kind in part)


def _images(count: int) -> str:
    return f"{count:,} image{'s' * (count != 1)}"


def _thresholds(record: Json) -> Iterator[Finding]:
    for name, check in record["thresholds"].items():
        if not check["passed"]:
            limit, value = f"{option(name)} {check['limit']:g}", f"{check['value']:.4g}"
            yield Finding(f"The audit fails {limit}: {check['measure']} is {value}.", True)


def _learned(record: Json) -> Iterator[Finding]:
    data = record["data"]
    if data["learned"]:
        yield Finding(
            f"The model was trained on {data['learned']:,} of the {_images(data['images'])} "
            "audited, so these figures flatter it. Audit it on images that it has not seen.",
            True,
        )


def _reliance(record: Json) -> Iterator[Finding]:
    probes = {CUES[name]: probe for name, probe in record["shape_absent"].items()}
    if not all(probe["reliance"] for probe in probes.values()):
        yield Finding("Shortcuts were not measured: every sampled image gets the same answer.")
        return
    for cue, probe in probes.items():
        if probe["verdict"] in VERDICTS:
            yield Finding(
                f"{VERDICTS[probe['verdict']].format(cue.subject)}. From {cue.alone} alone it "
                f"repeats {max(0, round(probe['reliance']['value']))}% of its answers beyond "
                f"chance, and given another class's {cue.swapped} it names that class "
                f"{probe['sway']['value']:.0f}% of the time.",
                probe["verdict"] == "shortcut",
            )
    if clear := [cue.subject for cue, probe in probes.items() if probe["verdict"] == "clear"]:
        yield Finding(f"No shortcut was found in: {'; '.join(clear)}.")


def _accuracy(record: Json) -> Iterator[Finding]:
    overall, data = record["accuracy"], record["data"]
    split = " of the data's own validation or test split" if data["held_out_only"] else ""
    images = _images(data["images"]) + split
    yield Finding(f"Accuracy is {overall['value']:.1f}% ({span(overall)}) on {images}.")
    for key in ("classes", "groups", "classes_in_groups"):
        if weak := sorted((p for p in record[key] if p["weak"]), key=lambda p: p["value"]):
            named = [f"{part_name(p)} ({p['value']:.0f}% of {p['images']:,})" for p in weak]
            yield Finding(f"Accuracy is well below the rest for {listing(named)}.", True)
    for worst in record["confusions"][:1]:
        yield Finding(
            f"The commonest mistake is to take “{worst['class']}” for “{worst['answer']}”, "
            f"on {_images(worst['images'])}."
        )


def _coverage(record: Json) -> Iterator[Finding]:
    data = record["data"]
    if unknown := [f"“{name}”" for name in data["unknown_classes"]]:
        left_out = _images(sum(data["unknown_classes"].values()))
        yield Finding(
            f"The model has no class {listing(unknown)}, so the audit leaves out {left_out}.", True
        )
    if absent := [f"“{name}”" for name in data["absent_classes"]]:
        yield Finding(f"Not measured, for lack of images: the model's {listing(absent)}.")


def _cues(record: Json) -> Iterator[Finding]:
    if conflict := record["cue_conflict"]:
        yield Finding(
            "Given the shape of one class in the colours and texture of another, the model "
            f"follows the shape on {_images(conflict['shape'])}, the texture on "
            f"{conflict['texture']:,} and neither on {conflict['neither']:,}."
        )


def _corruptions(record: Json) -> Iterator[Finding]:
    grid = record["corruptions"]
    worst = max(grid["errors"], key=lambda name: fmean(grid["errors"][name]))
    text = (
        f"On {_images(grid['images'])}, error is {grid['clean_error']:.0f}% when clean and "
        f"{grid['mean_error']:.0f}% over the common corruptions."
    )
    if highest := fmean(grid["errors"][worst]):
        text += f" It is highest under {worst.replace('_', ' ')}, at {highest:.0f}%."
    yield Finding(text)
