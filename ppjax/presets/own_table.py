"""The preset for a user's own table. docs/data.md explains its keys."""

from pathlib import Path
from typing import Any

from ppjax.core.errors import PPJaxError, warn
from ppjax.core.trees import is_traced
from ppjax.model.people import Groups
from ppjax.presets.linear_model import linear_model
from ppjax.presets.preset import preset
from ppjax.presets.setup import Setup
from ppjax.presets.splitting import split_setup


@preset(steps=400_000, replicates=20)
def table(
    *,
    data: str | Path | Any = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    label: str | Any = None,
    task: str | None = None,
    positive: str | Any = None,
    ignore: str | Any = None,
    categorical: str | Any = None,
    missing: str = "drop",
    standardize: bool = True,
    intercept: bool = True,
    rows: int | None = None,
    holdout: float = 0.0,
    data_seed: int = 0,
    group: str | Any = None,
    strategic: str | Any = None,
    immutable: str | Any = None,
    increasing: str | Any = None,
    decreasing: str | Any = None,
    cost: str | Any = None,
    l2: float = 0.1,
    utility: str = "quadratic",
    eps: float = 0.1,
    alpha: float | None = None,
    active: int | None = None,
    split: str | Any = None,
    form: str | None = None,
    spillover: float = 0.25,
    eta: float = 1.0,
) -> Setup:
    """A linear model on your own table, whose rows are gradient-ascent agents."""
    # pandas is slow to import
    from ppjax.data.moves import read_moves
    from ppjax.data.names import listed
    from ppjax.data.sources import read_any
    from ppjax.data.table import describe, split_rows, to_table, warn_of_losses

    if form is not None and not listed(split):
        raise PPJaxError(f"form={form} needs split: the column whose values each get a learner")
    contents = read_any(
        data,
        label,
        group,
        header=header,
        sheet=sheet,
        decimal=decimal,
        missing=missing,
        task=task,
        positive=positive if isinstance(positive, str) else listed(positive) or None,
        ignore=listed(ignore),
        categorical=listed(categorical),
        kept=listed(strategic),
        split=listed(split),
    )
    warn_of_losses(contents)
    labels, chosen = contents.labels, split_rows(len(contents.labels.y), rows, holdout, data_seed)
    read = to_table(contents, chosen, standardize, intercept)
    moves = read_moves(contents, read, strategic, immutable, increasing, decreasing, cost)
    if not is_traced(l2) and l2 == 0 and intercept and len(set(read.sources)) < len(read.sources):
        warn("a category's columns sum to the intercept, so with l2 = 0 θ is not unique; set a small l2")

    kind: dict[str, Any] = {
        "task": labels.task,
        "classes": labels.classes,
        "positive": labels.positive,
        "intercept": intercept,
    }
    setup = linear_model(
        read.x, read.y, l2, utility=utility, eps=eps, alpha=alpha, active=active, **kind, **moves._asdict()
    )
    setup = setup._replace(
        problem=setup.problem.replace(columns=read.columns, groups=read.groups, holdout=read.holdout),
        summary=(*describe(contents, chosen, read, standardize), moves.describe(read.columns.names)),
    )
    if contents.parts is None:
        return setup
    parts = Groups(contents.parts.codes[chosen.training].astype(int), tuple(contents.parts.categories))
    return split_setup(setup, parts, form or "consensus", spillover, eta)
