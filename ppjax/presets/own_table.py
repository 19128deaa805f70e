"""The preset for a user's own table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppjax.core.errors import PPJaxError, warn
from ppjax.core.spelling import listed
from ppjax.core.trees import ArrayLike, is_traced
from ppjax.model.people import Groups
from ppjax.presets.linear_model import linear_model
from ppjax.presets.preset import preset
from ppjax.presets.setup import Setup
from ppjax.presets.splitting import learning_after_split, split_setup

if TYPE_CHECKING:
    import pandas as pd


@preset(steps=400_000, replicates=20, like=linear_model, learning=learning_after_split)
def table(
    *,
    data: str | Path | pd.DataFrame | ArrayLike = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    label: str | ArrayLike = None,
    task: str | None = None,
    positive: str | ArrayLike = None,
    ignore: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    missing: str = "drop",
    standardize: bool = True,
    intercept: bool = True,
    rows: int | None = None,
    holdout: float = 0.0,
    data_seed: int = 0,
    group: str | ArrayLike = None,
    strategic: str | Sequence[str] | None = None,
    immutable: str | Sequence[str] | None = None,
    increasing: str | Sequence[str] | None = None,
    decreasing: str | Sequence[str] | None = None,
    cost: str | Mapping[str, float] | None = None,
    l2: float = 0.1,
    utility: str = "quadratic",
    eps: float = 0.1,
    alpha: float | None = None,
    active: int | None = None,
    split: str | Sequence[str] | None = None,
    form: str | None = None,
    spillover: float = 0.25,
    eta: float = 1.0,
) -> Setup:
    """A linear model on your own table, whose rows are gradient-ascent agents.

    Args:
        data: A text file, a workbook or a Parquet file. In Python also a DataFrame, an array or a pair (x, y).
        header: false if the file has none, so its columns are c1, c2, …; true if it looks like a row.
        sheet: A workbook's sheet, by name or from 1.
        decimal: The decimal mark, where a number such as 1.234 could be read both ways.
        label: The column to predict. In Python also an array.
        task: binary, multiclass or regression. By default it follows from the label.
        positive: The label's value that counts as acceptance, or several.
        ignore: Columns to leave out.
        categorical: Columns to take as categories though they hold numbers.
        missing: drop a row with a missing cell, or impute the median or the commonest category.
        standardize: Whether to give each numeric column mean 0 and variance 1.
        intercept: Whether to add an unpenalised intercept, which comes last.
        rows: The size of a random subsample. By default, all rows are used.
        holdout: The share of the rows that the learner never sees.
        data_seed: The seed of the subsample and of the holdout.
        group: The column that metrics by group go by, or several to cross. In Python also an array.
        strategic: The columns that agents can move. By default all numbers, but for the group.
        immutable: The columns that they cannot move.
        increasing: Strategic columns that cannot fall below where they began.
        decreasing: Strategic columns that cannot rise above where they began.
        cost: Each column's weight in the cost of moving, as name:weight,… By default, 1.
        split: A column whose values each get a learner.
        form: How those learners relate: consensus (the default), federated, game or market.
        spillover: In a game, the weight of the other players' models in what a row responds to.
        eta: In a market, the rate at which rows switch to the player that serves them best.
    """
    # pandas is slow to import
    from ppjax.data.moves import read_moves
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
