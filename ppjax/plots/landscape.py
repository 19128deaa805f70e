"""The decoupled risk f(θ₁; θ₂), with the stable and optimal points and learners' paths on it."""

from collections.abc import Mapping

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure

from ppjax.analysis.equilibria import optimal_point, stable_point
from ppjax.analysis.results import Result, label
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.trees import Array, PyTree
from ppjax.model.problem import Problem
from ppjax.model.risk import decoupled_risk, quadrature
from ppjax.plots.figures import as_plain, new_axes
from ppjax.tracing import compiling


def plot_risk(
    problem: Problem, paths: Result | Mapping[str, Result] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Draw the loss of model θ₁ on the data that deploying θ₂ brings about, with θ_PS, θ_PO and learners' paths.

    The performative risk lies along the diagonal. A θ of several entries is shown along the line from θ_PS, at 0, to
    θ_PO, at 1.

    Args:
        problem: One whose agents have a `distribution()`.
        paths: Results that saved the metrics "theta" and "deployed": a sweep, or several by name.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        A matplotlib figure.

    References:
        Sanguino et al., 2025, who draw this decoupled risk.
    """
    with jax.enable_x64(True):
        stable, optimal = (np.asarray(trees.flatten(solve(problem).theta)) for solve in (stable_point, optimal_point))
        if not np.isfinite([stable, optimal]).all() or (len(stable) > 1 and np.allclose(stable, optimal)):
            raise PPJaxError("the plot needs θ_PS and θ_PO, and for a θ of several entries they must differ")
        origin, line = (0 * stable, np.ones(1)) if len(stable) == 1 else (stable, optimal - stable)

        def position(points: np.ndarray) -> np.ndarray:
            return (points - origin) @ line / (line @ line)

        walks = {
            name: [position(_mean_path(result, it)) for it in ("deployed", "theta")]
            for name, result in _by_name(paths).items()
        }
        seen = np.concatenate([position(np.stack([stable, optimal])), *(np.ravel(walk) for walk in walks.values())])
        low, high = seen[np.isfinite(seen)].min(), seen[np.isfinite(seen)].max()
        margin = (high - low) / 5 or 1
        grid = np.linspace(low - margin, high + margin, 60)
        surface = np.asarray(_risks(problem, origin + grid[:, None] * line))

    ax = ax or new_axes()
    levels = np.unique(np.nanquantile(surface, np.linspace(0, 1, 17)))
    filled = ax.contourf(grid, grid, surface, levels, cmap="Greys", norm=BoundaryNorm(levels, 256), alpha=0.55)
    ax.figure.colorbar(filled, label="f(θ₁; θ₂)", format="%.3g")
    ax.axline((low, low), slope=1, color="black", lw=0.6)
    for name, walk in walks.items():
        ax.plot(*walk, marker="o", markevery=[-1], label=as_plain(name))
    for name, point, marker in ("stable point", stable, "s"), ("optimal point", optimal, "*"):
        ax.plot(*[position(point)] * 2, marker, color="black", mfc="none", ms=13, label=name)
    ax.set(xlabel="deployed θ₂", ylabel="model θ₁")
    ax.legend(fontsize="small")
    return ax.figure  # type: ignore[return-value]


@compiling.jit(compiling.RUNS_ONCE)
def _risks(problem: Problem, points: Array) -> Array:
    """f(θ₁; θ₂) for every pair of `points`."""

    def risk(model: Array, deployed: Array) -> Array:
        pair = (trees.unflatten(point, problem.theta0) for point in (model, deployed))
        return decoupled_risk(problem, quadrature(problem, 4096), *pair)

    return jax.lax.map(lambda model: jax.vmap(risk, (None, 0))(model, points), points)


def _by_name(paths: Result | Mapping[str, Result] | None) -> Mapping[str, Result]:
    if not isinstance(paths, Result):
        return paths or {}
    return {label(point) or "learner": paths.select(**point) for point in paths.points}


def _mean_path(result: Result, metric: str) -> np.ndarray:
    mean: PyTree = result.estimate(metric).mean
    return np.hstack([leaf.reshape(len(result.steps), -1) for leaf in jax.tree.leaves(mean)])
