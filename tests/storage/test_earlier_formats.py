"""Folders that a released ppjax wrote, kept as they were."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ppjax as pp
from tests.helpers import contents
from tests.stored.studies import STUDIES, herd, strategic

STORED = Path(__file__).parent.parent / "stored"
ROUNDING = {"rtol": 1e-4, "atol": 1e-8}  # of a squared error, when normal draws differ in float32's last bit

pytestmark = pytest.mark.filterwarnings("ignore:learner=perfgd. 3 of 3 replicates diverged")


@pytest.mark.parametrize(("name", "settings"), [("svm", {"m": 12, "d": 9}), ("gaussian", {})])
def test_format_1_opens_and_goes_on_from_where_it_stopped(name, settings, tmp_path, work):
    folder = shutil.copytree(STORED / "format-1" / name, tmp_path / name)
    experiment, options = getattr(pp.presets, name)(**settings), {"replicates": 3, "save_at": [100, 300]}
    stored = pp.load(folder).values["mse"]
    longer = pp.run(experiment, steps=1000, out=folder, progress=False, workers=2, **options)
    assert sum(work) == 4 * (300 + 700)  # replayed, and then new; the tiles hold a spare replicate
    assert np.array_equal(longer.values["mse"][:2], stored)
    np.testing.assert_allclose(longer.mse, pp.simulate(experiment, 0, steps=1000, **options).mse, rtol=1e-3)


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.sampled
def test_format_2_goes_on_after_a_kill_and_after_its_end(name, tmp_path):
    stored, study = shutil.copytree(STORED / "format-2" / name, tmp_path / name), STUDIES[name]
    released = pp.load(stored / "finished")
    longer = study | {"steps": study["steps"] + 50, "save_at": released.steps}
    unbroken = pp.to_xarray(pp.run(**longer))
    for folder in stored.iterdir():
        pp.run(out=folder, **longer)
        result = pp.load(folder)
        for metric, values in released.values.items():
            earlier = np.take(result.values[metric], range(len(released.steps)), len(released.axes))
            np.testing.assert_allclose(earlier, values, **ROUNDING)
            np.testing.assert_allclose(result.values[metric], unbroken[f"{metric}_replicates"], **ROUNDING)
        versions = [json.loads(np.load(path)["index"].tobytes())["format_version"] for path in folder.glob("*/*.npz")]
        assert {json.loads((folder / "run.json").read_text())["format_version"], *versions} == {3}


@pytest.mark.parametrize(
    ("name", "edited", "message"),
    [
        ("few-active", strategic(penalty=0.1001), "gives another mse at step 10"),
        ("few-active-passes", functools.partial(herd, 4, late_pull=1.01), "gives another .* at step 200"),
        ("unrolled", pp.presets.svm(m=12, c0=19), "c0 was 20, and is now 19"),
        ("unrolled", pp.presets.svm(m=12, learner="averaged"), "learner was the default, and is now averaged"),
    ],
    ids=["a captured number", "a late branch", "a setting", "another learner"],
)
def test_format_2_refuses_edited_code_and_stays_as_it_was(name, edited, message, tmp_path):
    folder = shutil.copytree(STORED / "format-2" / name / "killed", tmp_path / name)
    before = contents(folder)
    with pytest.raises(pp.PPJaxError, match=message):
        pp.run(out=folder, **STUDIES[name] | {"experiment": edited})
    assert contents(folder) == before
