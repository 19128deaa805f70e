"""A table's one learner, made into one for each value of a column."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppjax.core import trees
from ppjax.core.errors import PPJaxError, some_of, unknown
from ppjax.model.agents.markets import ByShare, Customers, Switchers
from ppjax.model.agents.nodes import Split
from ppjax.model.game import Game
from ppjax.model.people import Groups
from ppjax.presets.setup import Setup

_AT_NODES = {"consensus": "dsgd", "federated": "fedavg"}
FORMS = *_AT_NODES, "game", "market"
_MOST_PARTS = 64
_HEAD_START = 0.8  # a user's first share at its own learner, besides an equal part of the rest


def learning_after_split(settings: Mapping[str, Any]) -> dict[str, str]:
    form = settings.get("form") or ("consensus" if settings.get("split") else None)
    return {"learner": _AT_NODES[form]} if form in _AT_NODES else {}


def split_setup(setup: Setup, parts: Groups, form: str, spillover: float, eta: float) -> Setup:
    if form not in FORMS:
        raise unknown("form", form, FORMS)
    present, numbers = np.unique(parts.numbers, return_inverse=True)
    parts, count = Groups(numbers, tuple(parts.names[at] for at in present)), len(present)
    if not 2 <= count <= _MOST_PARTS:
        raise PPJaxError(
            f"split needs from 2 to {_MOST_PARTS} values, but there are {count:,} ({some_of(parts.names)})"
        )
    sizes = [f"{name} ({size:,})" for name, size in parts.sizes().items()]
    setup = setup._replace(summary=(*setup.summary, f"  {form} among {count}: {some_of(sizes)}"))
    problem = setup.problem
    agents: Any = problem.agents
    if form in _AT_NODES:
        # DSGD weighs the largest node's loss by more than 1.
        patience = count * np.bincount(numbers).max() / len(numbers)
        return setup._replace(
            problem=problem.replace(agents=Split(agents, parts)),
            c1=lambda c0: patience * setup.c1(c0),
        )

    if problem.holdout is not None:
        raise PPJaxError(f"in a {form}, nobody can be held out")
    own, theta0 = np.eye(count)[numbers], trees.stack([problem.theta0] * count)
    named = {"names": parts.names, "groups": problem.groups, "columns": problem.columns}
    if form == "game":
        scales = 1 / own.mean(0)  # so that each player's loss is the mean over its own rows
        game = Game(ByShare(problem.loss, scales), Customers(agents, own, spillover), theta0, **named)
        return setup._replace(problem=game, c1=lambda c0: scales.max() * setup.c1(c0))
    rows, first = (agents.features.rows, agents.labels.rows), _HEAD_START * own + (1 - _HEAD_START) / count
    users = Switchers(rows, problem.loss, eta, first, active=agents.active)
    # Like k-means, a market on a table has many stable points.
    return setup._replace(problem=Game(ByShare(problem.loss), users, theta0, target=None, **named), c0=count * setup.c0)
