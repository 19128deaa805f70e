"""What each figure shows, read back from its artists."""

import dataclasses
import io

import numpy as np
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet

import ppjax as pp
from ppjax.analysis.axes import Axis
from ppjax.plots.figures import new_axes
from tests.helpers import study

STEPS = np.array([0, 1, 10, 100, 1000])


def made_up(**sweep):
    shape, rng = (*map(len, sweep.values()), len(STEPS), 6), np.random.default_rng(0)
    values = {"mse": rng.uniform(1, 2, shape) / (1 + STEPS[:, None]), "signed": rng.normal(size=shape)}
    values |= {
        "acceptance_by_group": rng.uniform(size=(*shape, 2)) * [1e-6, 1],
        "theta": np.ones((*shape, 30)) * np.arange(30),
    }
    axes = (("acceptance_by_group", (Axis("group", ("$a$", "_b")),)),)
    spent = {"steps": np.broadcast_to(STEPS, shape[:-1])}
    return pp.Result(
        values, np.ones(shape, bool), spent, tuple(STEPS), tuple(sweep.items()), target="θ_PS", metric_axes=axes
    )


def curves(ax):
    return {line.get_label(): line for line in ax.lines if line.get_label() != "slope −1"}


def test_scales_and_the_name_of_the_target():
    result = made_up()
    scales = [pp.plot(result, metric).axes[0].get_yscale() for metric in ("mse", "signed", "acceptance_by_group")]
    assert scales == ["log", "linear", "linear"]
    assert [pp.plot(result, scale=it).axes[0].get_yscale() for it in ("linear", "log")] == ["linear", "log"]
    for target in "PS", "PO":
        assert target in pp.plot(dataclasses.replace(result, target=f"θ_{target}")).axes[0].get_ylabel()


def test_two_keys_take_ordered_colours_and_line_styles_or_panels():
    result = made_up(eps=(2, 0, 0.5), learner=("sa", "rgd"))
    lines = curves(pp.plot(result).axes[0])
    lightness = [sum(to_rgb(lines[f"eps={eps}, learner=sa"].get_color())) for eps in (0, 0.5, 2)]
    assert lightness == sorted(set(lightness))
    sa, rgd = (lines[f"eps=0, learner={name}"] for name in ("sa", "rgd"))
    assert (sa.get_color() == rgd.get_color(), sa.get_linestyle() == rgd.get_linestyle()) == (True, False)
    np.testing.assert_allclose(rgd.get_ydata(), result.mse[1, 1, 1:])

    (points,) = pp.plot(result.select(eps=0), against="learner").axes[0].lines
    assert (points.get_linestyle(), points.get_ydata().tolist()) == ("None", pytest.approx(result.mse[1, :, -1]))

    wide = made_up(a=tuple(range(6)), b=tuple(range(5)))
    panels = pp.plot(wide).axes
    assert [ax.get_title() for ax in panels] == [f"b={b}" for b in range(5)]
    np.testing.assert_allclose(curves(panels[3])["a=2, b=3"].get_ydata(), wide.mse[2, 3, 1:])
    assert len(pp.plot(wide, panels="a").axes) == 6
    assert len(curves(pp.plot(wide, ax=new_axes()).axes[0])) == 30


def test_groups_against_a_swept_key_as_medians_and_in_a_heat_map():
    result = made_up(eps=(2, 0, 0.5), l2=(0.1, 1))
    last = result.values["acceptance_by_group"][:, :, -1]
    figure = pp.plot(result.select(l2=1), "acceptance_by_group", against="eps", quantiles=(0.1, 0.9))
    np.testing.assert_allclose(
        curves(figure.axes[0])[r"$\_$b"].get_xydata().T, [[0, 0.5, 2], np.median(last[[1, 2, 0], 1, :, 1], 1)]
    )
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == [r"\$a\$", r"$\_$b"]
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/Type3" not in pdf.getvalue()
    np.testing.assert_allclose(
        pp.heat_map(result, "acceptance_by_group").axes[1].images[0].get_array(), last[..., 1].mean(-1)
    )


def test_of_many_entries_the_largest_are_drawn_unless_some_are_named():
    assert list(curves(pp.plot(made_up(), "theta").axes[0])) == [f"entry {at}" for at in range(20, 30)]
    assert curves(pp.plot(made_up(), "theta", entries=["3"]).axes[0])["entry 3"].get_ydata()[-1] == 3
    with pytest.raises(pp.PPJaxError, match="unknown entry of theta"):
        pp.plot(made_up(), "theta", entries=["age"])


def test_the_agents_and_the_boundary_are_the_first_replicates_in_the_tables_units():
    experiment = study(target="none")
    problem, saved = (
        experiment.problem,
        pp.simulate(experiment, 5, steps=400, replicates=2, metrics=["theta", "features"]),
    )
    theta, x = saved.values["theta"][-1, 0], saved.values["features"][:, 0]
    centre, scale = problem.columns.centre, problem.columns.scale
    own = centre + scale * x
    assert np.abs(own[-1] - own[0])[:, [0, 4]].mean(0).min() > 0.1

    ax = pp.plot_agents(experiment, "school", "HOURS", steps=400, seed=5).axes[-1]
    points, moves, boundary = (
        [it for it in ax.collections if isinstance(it, kind)][-1]
        for kind in (PathCollection, LineCollection, ContourSet)
    )
    order, expected = np.argsort(points.get_offsets()[:, 0]), np.argsort(own[-1, :, 0])
    np.testing.assert_allclose(
        np.array(moves.get_segments())[order], own[[0, -1]][:, expected][..., [0, 4]].swapaxes(0, 1)
    )
    assert np.array_equal(points.get_facecolors()[order, :3].min(1) < 1, x[-1, expected] @ theta > 0)
    on_it = np.tile(x[-1].mean(0), (len(vertices := boundary.get_paths()[0].vertices), 1))
    on_it[:, [0, 4]] = (vertices - centre[[0, 4]]) / scale[[0, 4]]
    np.testing.assert_allclose(on_it @ theta, 0, atol=1e-9)

    male = pp.plot_feature(experiment, "hours", steps=400, seed=5).axes[1]
    assert male.get_title() == "Male"
    np.testing.assert_allclose(
        curves(male)["median"].get_ydata(), np.median(own[1:, problem.groups.numbers == 1, 4], 1)
    )
    with pytest.raises(pp.PPJaxError, match="needs a population"):
        pp.plot_feature(pp.presets.gaussian(), 0, steps=10)
