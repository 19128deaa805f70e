"""The paper's model on any rows: a penalised linear predictor, and gradient-ascent agents."""

from typing import Any

import numpy as np

from ppjax.core.errors import PPJaxError, unknown
from ppjax.core.trees import namespace
from ppjax.core.validation import require_non_negative
from ppjax.model.agents.gradient_ascent import GradientAscent
from ppjax.model.losses import LogisticLoss, SoftmaxLoss, SquaredLoss
from ppjax.model.problem import Problem
from ppjax.model.utilities import ClassUtility, LogisticUtility, QuadraticUtility, SoftmaxUtility
from ppjax.presets.setup import Setup

_UTILITIES = "quadratic", "logistic"
_LOGISTIC_BEND = 0.07  # about the most that l2·‖θ_PS‖²/4 can be for two classes


def linear_model(
    x: Any,
    y: Any,
    l2: Any,
    *,
    utility: Any,
    eps: Any,
    alpha: Any,
    active: Any,
    intercept: bool = False,
    task: str = "binary",
    classes: tuple[str, ...] = (),
    positive: int | None = None,
    weights: Any = None,
    **moves: Any,
) -> Setup:
    """With an `intercept`, that is the last column of x, and is not penalised. `moves` are for `GradientAscent`.

    Args:
        l2: The penalty is (l2/2)·‖θ‖².
        utility: What agents gain from: quadratic, a higher score; or logistic, being classified rightly.
        eps: ε, which is how cheap it is to move. At 0, nobody does.
        alpha: The rate α of the agents' ascent. By default ε/2, or less if that would be unstable.
        active: How many agents move in a round. By default, 5.
    """
    require_non_negative("eps", eps)
    xp, (m, d) = namespace(x, l2), x.shape
    penalty, squares = l2 * (np.arange(d) < d - intercept), xp.einsum("ij,ij->i", x, x)
    loss: Any
    if task == "binary":
        loss, theta0, curvature = LogisticLoss(penalty), np.zeros(d), xp.einsum("ij,ij->", x, x) / (4 * m)
    elif task == "multiclass":
        loss, theta0 = SoftmaxLoss(penalty, classes=classes, positive=positive), np.zeros((len(classes), d))
        curvature = squares.mean() / 2 + 1 / len(classes)
    else:  # a squared loss has no bound on its slope, so the long rows decide what step is stable
        loss, theta0, curvature = SquaredLoss(penalty), np.zeros(d), (squares**2).sum() / (squares.sum() + 1e-300)

    if alpha is None:
        # ‖θ_PS‖² is bounded through the penalty, and with it what a logistic gain adds to the utility's curvature.
        bend = 0 if utility != "logistic" else np.log(len(classes)) / 2 if classes else _LOGISTIC_BEND
        alpha = _stable_alpha(eps, l2, bend, 1 if weights is None else weights[np.array(moves["strategic"])].max())
    if isinstance(utility, str):
        utility = _utility(utility, task, positive, eps, weights)
    elif weights is not None:
        raise PPJaxError("cost is for the built-in utilities; a utility of your own holds its own costs")
    agents = GradientAscent(x, y, utility, alpha, active=min(5, m) if active is None else active, **moves)
    # μ̃ is rarely positive at a shift worth studying, so the step size rests on the penalty alone,
    # and starts at the inverse of the loss's smoothness.
    smoothness, c0 = l2 + curvature, 2 / xp.clip(l2, 0.01, 0.1)
    margin = l2 - smoothness * eps
    return Setup(Problem(loss, agents, theta0), c0, lambda c0: c0 * smoothness, 0.3, mu=l2, margin=margin, L=smoothness)


def _utility(name: str, task: str, positive: int | None, eps: Any, weights: Any) -> Any:
    if name not in _UTILITIES:
        raise unknown("utility", name, _UTILITIES)
    if name == "quadratic":
        return (
            ClassUtility(eps, weights=weights, wanted=positive)
            if task == "multiclass"
            else QuadraticUtility(eps, weights=weights)
        )
    if task == "regression":
        raise PPJaxError("the logistic utility rewards being classified rightly, so regression takes the quadratic one")
    return (SoftmaxUtility if task == "multiclass" else LogisticUtility)(eps, weights=weights)


def _stable_alpha(eps: Any, l2: Any, bend: float, weight: Any) -> Any:
    """Half way to the peak in the dearest column, unless the curvature weight/ε + bend/l2 makes that overshoot."""
    xp = namespace(eps, l2, weight)
    return (
        eps * xp.minimum(0.5 / weight, 1.9 / (weight + bend * eps / xp.maximum(l2, 0.01)))
        if bend
        else eps / (2 * weight)
    )
