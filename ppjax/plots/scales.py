"""What a metric's axis says, and whether it is logarithmic."""

import numpy as np

from ppjax.analysis.results import Result
from ppjax.core.errors import unknown
from ppjax.plots.figures import as_plain

_SCALES = "linear", "log"
_SQUARES = {
    "mean_field": r"$\|h(θ_k)\|^2$",
    "risk_gradient": r"$\|∇V(θ_k)\|^2$",
    "average_mean_field": r"weighted average of $\|h\|^2$",
    "average_risk_gradient": r"weighted average of $\|∇V\|^2$",
    "distance_to_optimum": r"$\|θ_k - θ_\mathrm{PO}\|^2$",
    "excess_risk": r"$V(θ_k) - V(θ_\mathrm{PO})$",
}
_WORDS = {
    "theta": "θ",
    "deployed": "deployed θ",
    "holdout": "held-out",
    "acceptance": "share accepted",
    "burden": "social burden",
}
_LINEAR = {"accuracy", "acceptance", "burden", "share", "theta", "deployed", "shift", "features", "cost"}
_WIDE = 1e3  # the ratio of largest to least, past which any other positive metric gets a log scale


def axis_label(result: Result, metric: str, is_mean: bool = True) -> str:
    if metric == "mse":
        target = r"θ_\mathrm{%s}" % result.target[2:] if result.target.startswith("θ_") else "θ^*"  # noqa: UP031
        return "$" + r"\mathrm{E}\," * is_mean + rf"\|θ_k - {target}\|^2$"
    words = metric.removesuffix("_by_group").split("_")
    return _SQUARES.get(metric) or as_plain(" ".join(_WORDS.get(word, word) for word in words))


def is_logarithmic(metric: str, values: np.ndarray, scale: str | None) -> bool:
    if scale not in (None, *_SCALES):
        raise unknown("scale", scale, _SCALES)
    if scale is not None:
        return scale == "log"
    positive = values[np.isfinite(values) & (values > 0)]
    if (values < 0).any() or not positive.size or _LINEAR & set(metric.split("_")):
        return False
    return metric in ("mse", *_SQUARES) or positive.max() > _WIDE * positive.min()
