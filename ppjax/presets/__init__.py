"""Ready-made experiments. Each takes the keywords that `--set` does."""

from ppjax.core.errors import unknown
from ppjax.presets.field import cosine, gradual, linear, mixture, mlp, pricing, regression, ridge, spam, sqrt
from ppjax.presets.own_table import table
from ppjax.presets.paper import credit, gaussian, svm
from ppjax.presets.preset import Preset
from ppjax.presets.several import consensus, federated, game, market
from ppjax.presets.society import causal, lending, opinions, retention, threshold

__all__ = [
    "causal",
    "consensus",
    "cosine",
    "credit",
    "federated",
    "game",
    "gaussian",
    "gradual",
    "lending",
    "linear",
    "market",
    "mixture",
    "mlp",
    "opinions",
    "pricing",
    "regression",
    "retention",
    "ridge",
    "spam",
    "sqrt",
    "svm",
    "table",
    "threshold",
]

PRESETS: dict[str, Preset] = {name: globals()[name] for name in __all__}


def find(name: str) -> Preset:
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[name]
