"""Tables that no `reproduce` command gives. Each cell names a run, and what to read from it."""

from dataclasses import replace
from statistics import fmean

from results import fine_tuned, learned
from results.runs import caption, markdown, variant

UNLIKE_TRAINING = {"snow", "frost", "spatter", "JPEG", "jpeg_compression", "pixelate"}
"""The corruptions that `training.perturb` does not resemble."""


def unlike_training(record):
    """Error on those corruptions or, on a biased stream, accuracy."""
    details = record["details"]
    if record["kind"] == "incremental":
        errors = details["corruptions"]["errors"]
        return fmean(fmean(errors[name]) for name in errors.keys() & UNLIKE_TRAINING)
    kept = [place for place, name in enumerate(details["groups"]) if name in UNLIKE_TRAINING]

    def total(counts):
        return sum(row[place] for row in counts for place in kept)

    return 100 * fmean(map(total, details["test_correct"])) / total(details["test_counts"])


def figure(name, metric):
    """`metric` is a name or a function of the record. Without one, the report's first."""
    found = variant(name)
    if metric is None:
        biased = found.runs[0].record["kind"] == "biased"
        metric = "unbiased_accuracy" if biased else "average_accuracy"
    if isinstance(metric, str):
        return found.summary(metric)
    runs = [replace(run, record={"metrics": {"": metric(run.record)}}) for run in found.runs]
    return replace(found, runs=runs).summary("")


def arranged(columns, rows):
    """`columns` maps headings to a run's name, with {} for the row's part, and a metric.

    `rows` maps labels to one part for all columns, or to a part or None for each.
    """

    def table():
        lines, runs = [], []
        for label, parts in rows.items():
            parts = [parts] * len(columns) if isinstance(parts, str) else parts
            lines.append([label])
            for (pattern, metric), part in zip(columns.values(), parts, strict=True):
                lines[-1].append(figure(pattern.format(part), metric) if part else "")
                runs += variant(pattern.format(part)).runs if part else []
        return f"{markdown(['', *columns], lines)}\n\n{caption(runs)}"

    return table


def of(group, **metrics):
    return {title.replace("_", " "): (group + "/{}", metric) for title, metric in metrics.items()}


def headlines():
    def figures(group, name, *metrics):
        return ", ".join(figure(f"{group}/{name}", m).partition(" ")[0] for m in metrics or [None])

    both = "average_accuracy", "corruption_error"
    rows = [
        [
            f"`unswayed` on {title}, unbiased accuracy, in three minutes on a CPU",
            figures(group, "unswayed"),
            f"LwP at that scale {figures(group, 'lwp')}; fine-tuning with our recipe "
            + figures(group, "finetune-matched"),
        ]
        for title, group in [
            ("Biased MNIST", "biased-mnist-small"),
            ("Biased CIFAR-10", "biased-cifar10-small"),
        ]
    ]
    rows += [
        [
            "`unswayed` on CIFAR-100, short schedule: average accuracy, corruption error",
            figures("cifar100-small", "unswayed", *both),
            f"CCIL {figures('cifar100-small', 'ccil', *both)}; "
            f"shape-texture {figures('cifar100-small', 'shape-texture', *both)}",
        ],
        [
            "LwP on Biased MNIST at the paper's scale: full GAN, tiny GAN",
            ", ".join(figures("biased-mnist-paper", name) for name in ("lwp", "lwp-tiny")),
            "Published 91.57, 91.33",
        ],
        [
            "CCIL on CIFAR-100 at the paper's scale",
            figures("cifar100-paper", "ccil"),
            "Published 64.33",
        ],
    ]
    return markdown(["", "Ours", "Beside it"], rows, "|---|--:|---|")


INCREMENTAL = {
    "Average_accuracy": "average_accuracy",
    "Final_accuracy": "final_accuracy",
    "Forgetting": "forgetting",
    "Corruption_error": "corruption_error",
}
MATCHED = ("finetune", "er", "derpp")
ON_CIFAR100 = ("finetune", "icarl", "lucir", "podnet", "afc", "mnemonics", "clfas")

TABLES = {
    "headlines": headlines,
    **learned.TABLES,
    **fine_tuned.TABLES,
    "strength": arranged(
        of("cifar100-strength", **INCREMENTAL),
        {
            "`ccil`, at equal steps": "ccil",
            "Strength 0.5": "strength-0.5",
            "Strength 1": "strength-1",
        },
    ),
    "matched": arranged(
        {
            "Biased MNIST": ("biased-mnist-small/{}", None),
            "Biased CIFAR-10": ("biased-cifar10-small/{}", None),
            "The same, on corruptions unlike training's": (
                "biased-cifar10-small/{}",
                unlike_training,
            ),
        },
        {"`unswayed`": "unswayed", **{f"`{name}`, matched": f"{name}-matched" for name in MATCHED}},
    ),
    "further MNIST": arranged(
        of("biased-mnist-small", Unbiased_accuracy=None),
        {
            "`--bias 0.99`": "unswayed-99",
            "`--backbone simple-cnn`, with 4 epochs and then 2": "unswayed-simple-cnn",
            "`--method er`": "er",
            "`--method joint`": "joint",
            '`--method lwp`, with `gan = "none"` and `moves_idle = false`': "lwp-no-gan-still",
        },
    ),
    "CIFAR-100": arranged(
        of("cifar100-small", **INCREMENTAL, On_corruptions_unlike_training=unlike_training),
        {
            **{f"`{name}`": name for name in (*ON_CIFAR100, "ccil")},
            "`ccil`, `batch_size = 64`": "ccil-64",
            **{f"`{name}`": name for name in ("shape-texture", "unswayed")},
        },
    ),
    "PACS": arranged(
        of(
            "pacs-small",
            Average_accuracy=None,
            Shifted_accuracy="shift_accuracy",
            Corruption_error="corruption_error",
        ),
        {f"`{name}`": name for name in ("ccil", "shape-texture", "unswayed")},
    ),
    "transformer and no exemplars": arranged(
        of("cifar100-short", **INCREMENTAL, New_classes="new_class_accuracy"),
        {
            f"`{method}`, `{setting}`": f"{method}-{name}"
            for name, setting in [("no-exemplars", "exemplars = 0"), ("vit", "--backbone vit-tiny")]
            for method in ("ccil", "shape-texture")
        },
    ),
    "ablations": arranged(
        {
            "Biased CIFAR-10: accuracy": (
                "unswayed-ablation-biased-cifar10/{}",
                "validation_accuracy",
            ),
            "CIFAR-100: average accuracy": ("unswayed-ablation-cifar100/{}", None),
            "Corruption error": ("unswayed-ablation-cifar100/{}", "corruption_error"),
        },
        {
            "The whole method": "whole",
            "`probe = false`": "no-probe",
            "`correction = 0`": ["no-correction", None, None],
            "`resampling = 0`, with κ = 0.6": ["no-resampling", None, None],
            "`recolouring = 0`": ["no-recolouring", None, None],
            "`distillation = 0`": "no-distillation",
            "`balance = false`": [None, "no-balance", "no-balance"],
            '`selection = "random"`': [None, "random", "random"],
            "`training.perturb = 0`": "no-perturb",
            "AdamW at 0.003, the one rate tried, for Muon": "adamw",
            "`finetune`, matched, with a linear head": [None, "finetune", "finetune"],
            "`er`, the same, 600 stored": [None, "er", "er"],
            "`derpp`, the same, 600 stored": [None, "derpp", "derpp"],
        },
    ),
    "harm": arranged(
        {
            "`unswayed`": ("unswayed-harm/{}", None),
            "`probe = false`": ("unswayed-harm/{}-no-probe", None),
        },
        {
            "The object, with no bias (two tasks)": "unbiased",
            "One of ten tints": "tint",
            "The same, under random corruptions (three tasks of 1,600)": "tint-stream",
            "One of ten corruptions": "corruption",
            "One of five tints, and whether it is a vehicle": "tint-and-kind",
            "The object, fully tied to a corruption, in testing too": "fully-biased",
        },
    ),
}
