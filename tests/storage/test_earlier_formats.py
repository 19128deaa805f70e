"""Folders that a released ppjax wrote, kept as they were."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ppjax as pp
from tests.stored.studies import STUDIES


@pytest.mark.parametrize(("name", "settings"), [("svm", {"m": 12, "d": 9}), ("gaussian", {})])
def test_format_1_opens_and_goes_on_from_where_it_stopped(name, settings, tmp_path, work):
    folder = shutil.copytree(Path(__file__).parent.parent / "stored/format-1" / name, tmp_path / name)
    experiment, options = getattr(pp.presets, name)(**settings), {"replicates": 3, "save_at": [100, 300]}
    stored = pp.load(folder).values["mse"]
    longer = pp.run(experiment, steps=1000, out=folder, progress=False, **options)
    assert 0 < sum(work) <= 4 * 700  # the tiles hold a spare replicate
    assert np.array_equal(longer.values["mse"][:2], stored)
    np.testing.assert_allclose(longer.mse, pp.simulate(experiment, 0, steps=1000, **options).mse, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:learner=perfgd. 3 of 3 replicates diverged")
@pytest.mark.parametrize("name", [name for name in STUDIES if name != "no-state"])
def test_format_2_goes_on_after_a_kill(name, tmp_path):
    stored = Path(__file__).parent.parent / "stored/format-2" / name
    folder = shutil.copytree(stored / "killed", tmp_path / name)
    pp.run(out=folder, **STUDIES[name])
    for metric, values in pp.load(stored / "finished").values.items():
        np.testing.assert_allclose(pp.load(folder).values[metric], values, rtol=1e-6)
