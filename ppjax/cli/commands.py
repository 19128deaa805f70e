"""The command line. Each command imports what it needs, so that `--help` is quick."""

import io
import logging
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ppjax as pp
from ppjax.core.errors import DifferentRun, PPJaxError, PPJaxWarning
from ppjax.core.settings import number

app = typer.Typer(
    help=pp.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Name = Annotated[str, Argument(metavar="NAME", help="A preset, FILE.toml, or FILE.py:function.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a key; may be repeated.")]
Steps = Annotated[str | None, Option(metavar="N", help="Learner updates, such as 1e6.")]
Replicates = Annotated[str | None, Option(metavar="N", help="Independent runs.")]
Seed = Annotated[int | None, Option(metavar="N", help="Default: 0.")]
Against = Annotated[
    str | None, Option(metavar="AXIS", help="Plot against steps, samples, rounds, deployments or a swept key.")
]
Quantiles = Annotated[str | None, Option(metavar="Q1,Q2", help="Over the replicates, such as 0.1,0.5,0.9.")]
SaveAt = Annotated[str | None, Option(metavar="K1,K2", help="Steps to save at. Default: ten a decade.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command("list")
def list_keys(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A preset or a factory. Default: everything.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="learner=NAME", help="Show this learner's keys, or these agents'.")
    ] = None,
) -> None:
    """List the presets, learners, agents and metrics; or one preset's keys, with their defaults and meanings."""
    from ppjax.cli import config, overview

    if name is None and settings:
        raise PPJaxError("--set needs a preset, as in: ppjax list gaussian --set learner=dfo")
    print(overview.everything() if name is None else overview.of_preset(name, config.read(name, settings or ())))


@app.command()
def run(
    name: Name,
    settings: Settings = None,
    sweep: Annotated[list[str] | None, Option(metavar="KEY=V1,V2", help="Run each value; may be repeated.")] = None,
    steps: Steps = None,
    replicates: Replicates = None,
    seed: Seed = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: a folder under results/.")] = None,
    save_at: SaveAt = None,
    metric: Annotated[list[str] | None, Option(metavar="NAME", help="Also save this; may be repeated.")] = None,
    quantiles: Quantiles = None,
    precision: Annotated[float | None, Option(help="Stop at this relative standard error, or at --replicates.")] = None,
    per: Annotated[
        str | None, Option(metavar="UNIT", help="What --steps counts; samples when sweeping learner.")
    ] = None,
    against: Against = None,
    engine: Annotated[str, Option(metavar="NAME", help="kernel, scan, or auto for the faster.")] = "auto",
    distributed: Annotated[bool, Option("--distributed", help="Join the other tasks of a SLURM or MPI job.")] = False,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress bar.")] = False,
) -> None:
    """Simulate, and write summary.csv, results.nc and a plot of each metric. The same command resumes."""
    from ppjax.cli import config
    from ppjax.cli.summary import summary
    from ppjax.runner import hosts

    if distributed:
        hosts.join()
    asked = config.read(
        name,
        settings or (),
        sweep or (),
        steps=None if steps is None else number("steps", steps),
        replicates=None if replicates is None else number("replicates", replicates),
        save_at=_numbers("save-at", save_at),
        quantiles=_numbers("quantiles", quantiles),
        seed=seed,
        metrics=metric,
        precision=precision,
        per=per,
        against=against,
        out=out,
    )
    say = print if hosts.is_first() else lambda *_, **__: None
    for folder in asked.folders():
        try:
            pp.run(
                asked.factory,
                settings=asked.settings,
                sweep=asked.sweep,
                progress=not quiet,
                engine=engine,
                on_result=lambda result: say(summary(result, asked.options.get("quantiles", ())), flush=True),
                out=folder,
                **asked.options,
            )
            break
        except DifferentRun:
            if asked.out:
                raise
    say(f"\nThe results and their plots are in {folder}")


@app.command()
def solve(
    name: Name,
    settings: Settings = None,
    optimal: Annotated[
        bool, Option("--optimal", help="Also find the optimal point θ_PO; in a game, the social one.")
    ] = False,
    nash: Annotated[bool, Option("--nash", help="Also find a game's Nash point.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find the stable point θ_PS."""
    from ppjax.cli import config, report

    problem = config.read(name, settings or ()).experiment().problem
    solutions = {"ps": pp.stable_point(problem)} | ({"po": pp.optimal_point(problem)} if optimal else {})
    solutions |= {"nash": pp.nash_point(problem)} if nash else {}
    print(
        report.as_json(report.solution_fields(solutions, problem)) if as_json else report.solutions(solutions, problem)
    )
    for key, solution in solutions.items():
        if not solution.converged:
            raise PPJaxError(f"{report.NAMES[key]} could not be solved for: {solution.status}")


@app.command()
def interval(
    name: Name,
    settings: Settings = None,
    steps: Steps = None,
    seed: Seed = None,
    confidence: Annotated[float, Option(metavar="LEVEL")] = 0.95,
    as_json: AsJson = False,
) -> None:
    """Give a confidence interval for θ_PS from one run of SA, averaged SA or RRM."""
    from ppjax.cli import config, report

    asked = config.read(name, settings or (), steps=None if steps is None else number("steps", steps), seed=seed)
    experiment = asked.experiment()
    sizes = {key: asked.options[key] for key in ("steps", "seed") if key in asked.options}
    pp.limiting_covariance(experiment)  # so that a refusal comes before the run
    result = pp.run(experiment, replicates=1, metrics="theta", **sizes)
    found = report.interval_fields(pp.confidence_interval(experiment, result, confidence), experiment.problem)
    print(report.as_json(found | {"confidence": confidence}) if as_json else report.interval(found, confidence))


@app.command()
def check(name: Name, settings: Settings = None, as_json: AsJson = False) -> None:
    """Report the theorem's constants, and which of its conditions hold."""
    from ppjax.cli import config, report

    found = pp.check(config.read(name, settings or ()).experiment())
    print(report.as_json(found) if as_json else found)


@app.command()
def tune(
    name: Name,
    settings: Settings = None,
    parameter: Annotated[list[str] | None, Option(metavar="KEY", help="May be repeated. Default: c0 and c1.")] = None,
    steps: Annotated[str, Option(metavar="N", help="The horizon at which the error counts.")] = "10000",
    replicates: Annotated[int, Option(metavar="N", help="For each gradient.")] = 64,
    iterations: Annotated[int, Option(metavar="N")] = 150,
    seed: Seed = None,
    metric: Annotated[str, Option(metavar="NAME")] = "mse",
    as_json: AsJson = False,
) -> None:
    """Choose parameters by descending the simulated error, and judge them on fresh seeds."""
    from ppjax.cli import config, report

    asked = config.read(name, settings or ())
    sizes: dict[str, Any] = {"steps": number("steps", steps), "replicates": replicates, "iterations": iterations}
    found = pp.tune(
        asked.factory, parameter or ("c0", "c1"), seed or 0, settings=asked.settings, metric=metric, **sizes
    )
    print(report.as_json(found) if as_json else report.tuning(found, metric))


@app.command()
def plot(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder.")],
    metric: Annotated[str | None, Option(metavar="NAME", help="Default: mse.")] = None,
    against: Against = None,
    quantiles: Quantiles = None,
    entry: Annotated[
        list[str] | None, Option(metavar="NAME", help="A group or column to draw; may be repeated.")
    ] = None,
    scale: Annotated[str | None, Option(metavar="NAME", help="linear or log.")] = None,
    color: Annotated[
        str | None, Option(metavar="KEY", help="What the colours tell apart: a swept key, or group.")
    ] = None,
    panels: Annotated[str | None, Option(metavar="KEY", help="What gets a panel each.")] = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="If empty, the figure has none.")] = None,
    at: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Only this part of a sweep; may be repeated.")
    ] = None,
    kind: Annotated[str, Option("--format", metavar="FORMAT", help="png, pdf or svg; gif animates --agents.")] = "png",
    predict: Annotated[bool, Option("--predict", help="Overlay the predicted curve.")] = False,
    bound: Annotated[bool, Option("--bound", help="Overlay the theorem's bound.")] = False,
    agents: Annotated[
        str | None, Option(metavar="X,Y", help="Draw the agents and the boundary in two features.")
    ] = None,
    save_at: Annotated[str | None, Option(metavar="K1,K2", help="The steps at which to draw --agents.")] = None,
    feature: Annotated[str | None, Option(metavar="NAME", help="Draw a feature's spread in each group.")] = None,
    factory: Annotated[
        str | None, Option(metavar="FILE.py:function", help="The run's own, unless it is a preset.")
    ] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="data=PATH", help="If the data have moved.")] = None,
) -> None:
    """Draw a run's curves and heat map, its agents against the decision boundary, or a feature by group."""
    from ppjax.cli.redraw import Stored

    stored = Stored(folder, at or (), factory, settings or ())
    if agents:
        print(stored.agents(agents, kind, _numbers("save-at", save_at)))
    if feature:
        print(stored.feature(feature, kind))
    if metric or not (agents or feature):
        choices = {
            "against": against,
            "entries": entry,
            "scale": scale,
            "color": color,
            "panels": panels,
            "title": title,
        }
        print(
            *stored.curves(metric, kind, predict, bound, quantiles=_numbers("quantiles", quantiles), **choices),
            sep="\n",
        )


@app.command()
def reproduce(
    out: Annotated[Path, Option(metavar="DIR", help="Where to put the figures.")],
    data: Annotated[Path | None, Option(metavar="CREDIT", help="The Give Me Some Credit table.")] = None,
    quick: Annotated[bool, Option("--quick", help="Short runs, to see that it works.")] = False,
) -> None:
    """Draw the figures of Li and Wai (2022), and compare their values with ours."""
    from ppjax.cli.reproduce import reproduce

    print(reproduce(out, data, quick))


def _numbers(name: str, text: str | None) -> list[Any] | None:
    return [number(name, part) for part in text.split(",")] if text else None


def main() -> None:
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:  # a sweep builds its experiment many times
        seen = record.getMessage() in said
        said.add(record.getMessage())
        return not seen

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a code page may lack θ
    logger, handler = logging.getLogger("ppjax"), logging.StreamHandler()
    handler.addFilter(is_new)
    logger.handlers, logger.level = [handler], logging.INFO
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    warnings.simplefilter("once", PPJaxWarning)
    try:
        app(prog_name="ppjax")
    except PPJaxError as error:
        sys.exit(f"error: {error}")
