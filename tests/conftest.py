import gc
import itertools
import logging
import os
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from ppjax.cli.commands import main
from ppjax.runner.job import Job

# Test workers, and the commands that they start, may share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

gc.set_threshold(100_000)  # as the command does; tracing makes many objects that last, and few cycles

settings.register_profile("ppjax", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("ppjax")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def credit_data():
    path = os.environ.get("PPJAX_CREDIT_DATA")
    if not path:
        pytest.skip("set PPJAX_CREDIT_DATA to the Give Me Some Credit table, which cannot be shipped")
    return Path(path).resolve()


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command line in this process, which is far quicker than starting one."""
    monkeypatch.chdir(tmp_path)

    monkeypatch.setattr(logging.getLogger("ppjax"), "handlers", [])  # the command's would outlive its stream

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["ppjax", *arguments])
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                raise
        return capsys.readouterr().out

    return call


@pytest.fixture
def work(monkeypatch):
    """The replicate-steps that each compiled call took, idle lanes included."""
    done, advance = [], Job.advance

    def counted(job):
        before, steps = job.done, advance(job)
        done.append((job.done - before) * job.calls.points * job.calls.replicates)
        return steps

    monkeypatch.setattr(Job, "advance", counted)
    return done


@pytest.hookimpl(tryfirst=True)  # before the marks select
def pytest_collection_modifyitems(items):
    sampled = (item for item in items if item.get_closest_marker("sampled") and not item.get_closest_marker("thorough"))
    for _, cases in itertools.groupby(sampled, lambda item: item.function):
        for number, case in enumerate(cases):
            if number % 4:
                case.add_marker("slow")


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    if rows := sorted(tuple(row) for report in reports for name, row in report.user_properties if name == "ptx"):
        terminalreporter.section(f"{len(rows)} assemblies of PTX; registers of the paper's presets, and every spill")
        for case, architecture, registers, spilt in rows:
            if spilt or case.endswith(("gaussian", "svm", "credit")):
                terminalreporter.line(f"{case}, {architecture}: {registers} registers, {spilt} bytes spilt")
