"""What comes before the loop: checking the input, and solving for the points to measure from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppjax.analysis.metrics import Metrics, resolve
from ppjax.analysis.snapshot import WithOptimum
from ppjax.analysis.solving import SAMPLES, Solution, solve
from ppjax.core import trees
from ppjax.core.errors import PPJaxError
from ppjax.core.streams import seed_words
from ppjax.core.trees import PyTree
from ppjax.engine.task import Task
from ppjax.model.experiment import Experiment, require_experiment
from ppjax.model.problem import NashPoint, Nearest, OptimalPoint, Problem, StablePoint
from ppjax.model.risk import mean_field, nash_field, risk_gradient


class Prepared(NamedTuple):
    task: Task
    solution: Solution | None  # how the target was found, if it was solved for
    optimum: Solution | None

    def failure(self) -> str | None:
        """Why there is nothing to measure from, if a solve failed."""
        is_nash = isinstance(self.task.experiment.problem.target, NashPoint)
        for name, solution in ("optimal", self.optimum), ("Nash" if is_nash else "stable", self.solution):
            if solution is not None and not solution.converged:
                how = f"{solution.status}, residual {solution.residual:.2g}"
                remedy = "so there is no error to measure; give a target, or set target=none"
                return f"the {name} point could not be solved for ({how}), {remedy}"
        return None

    def concerns(self) -> list[str]:
        """What is known to be amiss before the run."""
        problem = self.task.experiment.problem
        solved = self.solution is not None and self.solution.converged
        return problem.agents.concerns(self.task.target if solved else problem.theta0)


def unsolved_task(experiment: Experiment, seed: Any, metrics: Metrics) -> Task:
    """The task with θ_0 standing in for θ_PS and θ_PO: enough to compile with, while they are solved for."""
    problem = require_experiment(experiment).problem
    experiment.learner.validate(problem)
    asked = resolve(metrics, has_target=problem.target is not None)
    functions = {name: metric.metric if isinstance(metric, WithOptimum) else metric for name, metric in asked.items()}
    needs_optimum = any(isinstance(part, WithOptimum | OptimalPoint) for part in (problem.target, *asked.values()))
    target = (
        problem.theta0 if isinstance(problem.target, StablePoint | OptimalPoint | NashPoint) else _given_target(problem)
    )
    return Task(experiment, target, problem.theta0 if needs_optimum else None, functions, seed_words(seed))


def with_nearest(task: Task, points: list[PyTree]) -> Task:
    """The same, with each replicate measured from the nearest of `points`."""
    problem = task.experiment.problem.replace(target=Nearest(points))
    return task._replace(experiment=task.experiment.replace(problem=problem), target=problem.target)


def prepare(task: Task) -> Prepared:
    (problem := task.experiment.problem).require_labels()
    optimum = None if task.optimum is None else solve(risk_gradient, problem, SAMPLES)
    solution = optimum if isinstance(problem.target, OptimalPoint) else None
    if isinstance(problem.target, StablePoint | NashPoint):
        solution = solve(mean_field if isinstance(problem.target, StablePoint) else nash_field, problem, SAMPLES)
    solved = task._replace(target=solution.theta if solution else task.target, optimum=optimum and optimum.theta)
    return Prepared(solved, solution, optimum)


def _given_target(problem: Problem) -> PyTree:
    point = jax.eval_shape(lambda: problem.target(jnp.int64(0))) if problem.target_moves else problem.target
    for each in point.points if isinstance(point, Nearest) else [point]:
        if each is not None and not trees.are_alike(each, problem.theta0):
            raise PPJaxError(f"the target has shape {trees.shapes(each)}, but θ has {trees.shapes(problem.theta0)}")
    return problem.target
