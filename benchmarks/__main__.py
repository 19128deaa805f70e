"""Time ppjax against hand-written loops, and write report.md, results.json and speed.png."""

import argparse
import itertools
import json
import os
import platform
import re
import sys
import time
from importlib.metadata import version
from pathlib import Path

SUITES = "workloads", "grid", "utilities", "reverse", "networks", "learners", "several"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", action="append", choices=SUITES, help="default: all")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose names match")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--quick", action="store_true", help="a few short cases, to check that the contenders agree")
    parser.add_argument("--seconds", type=float, default=1.0, help="about how long each timed call lasts")
    parser.add_argument("--rounds", type=int, default=3, help="timed calls of each contender")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no case after this long")
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"))
    args, began = parser.parse_args(), time.monotonic()
    if args.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Numba needs some of the GPU too

    import jax

    from benchmarks import cases, forward, learners, networks, own_utilities, report, reverse, several
    from ppjax.tracing import compiling

    if jax.default_backend() != args.device:
        sys.exit("JAX sees no GPU; install the cuda extra, and numba-cuda")
    suites = args.suite or (SUITES if args.device == "cpu" else ["workloads", "reverse"])
    chosen = cases.WORKLOADS * ("workloads" in suites) + cases.GRID * ("grid" in suites)
    if args.quick or args.device == "gpu":
        chosen = cases.QUICK if args.quick else cases.GPU * bool(chosen)
    seconds, rounds = (0.05, 1) if args.quick else (args.seconds, args.rounds)
    first = slice(1 if args.quick else None)
    jobs = [("forward", case.name, forward.measure, (case, args.device, seconds, rounds)) for case in chosen]
    on_cpu = own_utilities.SHAPES[first] * (args.device == "cpu")
    if "utilities" in suites:
        pairs = itertools.product(on_cpu, list(own_utilities.GAINS)[first])
        jobs += [("utilities", gain, own_utilities.measure, (case, gain, seconds, rounds)) for case, gain in pairs]
    if "reverse" in suites:
        scale = 0.01 if args.quick else 1
        names = list(reverse.CASES)[first] * (args.device == "cpu")
        jobs += [("reverse", name, reverse.measure, (name, scale, rounds)) for name in names]
        for case in on_cpu or cases.GPU_GRADIENT:
            jobs += [
                ("differences", case.name, reverse.measure_against_differences, (case, args.device, seconds, rounds))
            ]
    if "networks" in suites:
        jobs += [("networks", "network", networks.measure, (it, seconds, rounds)) for it in networks.REPLICATES[first]]
        jobs += [("metrics", "network's metrics", networks.measure_metrics, (rounds,))]
    if "learners" in suites:
        pairs = itertools.product(list(learners.RULES)[first], (1, 500))
        jobs += [("learners", name, learners.measure, (name, batch, seconds, rounds)) for name, batch in pairs]
    if "several" in suites:
        names = list(several.CASES)[: 3 if args.quick else None]
        jobs += [("several", name, several.measure, (name, seconds, rounds)) for name in names]

    results: dict[str, list] = {}
    args.out.mkdir(parents=True, exist_ok=True)
    machine = {"device": jax.devices()[0].device_kind, "cores": os.cpu_count(), "python": platform.python_version()}
    machine |= {name: version(name) for name in ("jax", "numba", "numpy")}
    for kind, name, measure, arguments in jobs:
        if time.monotonic() - began > 60 * args.minutes:
            print(f"no time is left for {kind}: {name}", file=sys.stderr)
        elif re.search(args.only, name):
            print(f"{kind}: {name}", file=sys.stderr, flush=True)
            compiling.clear_caches()  # so that each case pays for its own compiling
            results.setdefault(kind, []).append(measure(*arguments))
            (args.out / "results.json").write_text(json.dumps({"machine": machine, **results}, indent=1))

    text = "\n\n".join(getattr(report, kind)(rows) for kind, rows in results.items())
    (args.out / "report.md").write_text(text + "\n")
    if "forward" in results:
        report.plot(results["forward"], args.out / "speed.png")
    print(text)


main()
