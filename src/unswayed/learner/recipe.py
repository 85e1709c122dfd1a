"""How `learn` trains a backbone."""

from unswayed.storage import Json

RECIPE = {"optimiser": "adamw", "weight_decay": 0.01, "schedule": "cosine", "warmup_epochs": 0.5}
FROM_TRAINED_WEIGHTS = {"epochs": 10, "learning_rate": 2e-4, "head_rate_factor": 10}
FROM_SCRATCH = {"epochs": 30, "learning_rate": 2e-3}


def default_recipe(pretrained: bool) -> Json:
    return RECIPE | (FROM_TRAINED_WEIGHTS if pretrained else FROM_SCRATCH)
