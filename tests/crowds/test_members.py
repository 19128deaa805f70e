"""Populations whose agents hear their neighbours, and come and go."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import ppjax as pp
from ppjax.model.graphs import NAMES, named_edges
from tests.helpers import assert_within_error, clusters, run, thetas


class Talkers(pp.Population):
    """Each tells two numbers, of which one reads its own trait. It counts its own moves."""

    start: pp.PerAgent
    friends: pp.Graph
    pull: float

    def init(self, key, theta):
        return {"x": self.start, "moves": 0.0}

    def statistic(self, state):
        return jnp.stack([state["x"], self.start])

    def step(self, state, theta, noise, context):
        return {"x": self.pull * context.neighbours[0] + context.neighbours[1] + theta, "moves": state["moves"] + 1}

    def sample(self, state):
        return state["x"]


def links(hubs):
    """Weighted and directed, with an agent who listens to nobody."""
    rng = np.random.default_rng(3)
    matrix = sum(np.roll(np.diag(rng.random(60)), by, 1) for by in (1, 7, 20))
    matrix[:hubs], matrix[9] = rng.random((hubs, 60)), 0
    return matrix


def talkers(hubs, active, pull=0.6):
    agents = Talkers(
        pp.PerAgent(np.linspace(-1, 2, 60)), pp.Graph.from_matrix(sparse.csr_array(links(hubs))), pull, active=active
    )
    return pp.Experiment(pp.Problem(pp.SquaredLoss(), agents, 0.3, target=None), pp.Fixed())


@pytest.mark.parametrize(("hubs", "active"), [(0, 7), (2, 7), (2, 60)])
def test_neighbours_are_heard_as_the_matrix_says(hubs, active):
    matrix = links(hubs) + np.diag(np.arange(60) == 9)
    matrix /= matrix.sum(1, keepdims=True)
    result = pp.simulate(
        talkers(hubs, active),
        0,
        steps=40,
        replicates=8,
        save_at=range(40),
        metrics={"all": lambda now: now.agents},
        engine="kernel",
    )
    x, moved = result.values["all"]["x"], np.diff(result.values["all"]["moves"], axis=0) > 0
    assert (moved.sum(2) == active).all()
    np.testing.assert_allclose(x[1:], np.where(moved, (0.6 * x[:-1] + x[0]) @ matrix.T + 0.3, x[:-1]), atol=1e-12)


def test_a_graph_takes_room_by_its_edges():
    star = pp.Graph.named("star", 100_000)
    assert star.sources.size < 2 * 2 * 100_000
    sizes = {name: len(named_edges(name, 16)) for name in NAMES}
    assert sizes == {
        "ring": 16,
        "path": 15,
        "star": 15,
        "grid": 24,
        "complete": 120,
        "random": pytest.approx(44, abs=4),
    }


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pp.Graph.from_edges([[0, 3]], 3), "from 0 to 2, but got 3"),
        (lambda: pp.Graph.from_edges([[0, 1, 2]], 3), "pairs of node numbers"),
        (lambda: pp.Graph.from_matrix(-np.ones((2, 2))), "at least 0"),
        (lambda: pp.Opinions(np.zeros(4), pp.Graph.named("ring", 5)), "4 agents, but their graph has 5"),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused(build, cause):
    with pytest.raises(pp.PPJaxError, match=cause):
        build()


class Visitors(pp.Population):
    """Each is there with the odds `keenness`, and then weighs as much as its number says."""

    number: pp.PerAgent
    keenness: float

    def init(self, key, theta):
        return False

    def draw(self, key):
        return jax.random.uniform(key)

    def step(self, state, theta, noise, context):
        return noise < self.keenness

    def presence(self, state):
        return state * (1 + self.number % 3)

    def sample(self, state):
        return self.number


def visitors(keenness=0.3, active=4):
    agents = Visitors(pp.PerAgent(np.arange(75.0)), keenness, active=active)
    return pp.Experiment(pp.Problem(pp.SquaredLoss(), agents, -1.0, target=None), pp.SA(1.0))  # θ is the last sample


@pytest.mark.parametrize("active", [4, 75])
def test_the_learner_samples_those_who_are_present_by_weight(active):
    metrics = {"theta": "theta", "there": lambda now: now.agents, "loss": "loss"}
    values = pp.simulate(
        visitors(0.03, active), 0, steps=100, replicates=512, save_at=range(100), metrics=metrics, engine="kernel"
    ).values
    theta, weights = values["theta"], values["there"][1:] * (1 + np.arange(75) % 3)
    anyone = weights.any(2)
    assert 0.05 < anyone.mean() < 0.95
    np.testing.assert_array_equal(theta[1:][~anyone], theta[:-1][~anyone])
    odds, drawn = weights[anyone] / weights[anyone].sum(1, keepdims=True), theta[1:][anyone, None] == np.arange(75)
    assert (odds[drawn] > 0).all()
    assert_within_error(drawn.sum(0), odds.sum(0), (odds * (1 - odds)).sum(0) ** 0.5)
    np.testing.assert_allclose(
        values["loss"][1:][anyone], (odds * (theta[1:][anyone, None] - np.arange(75)) ** 2).sum(1) / 2
    )


def test_an_empty_node_only_listens():
    members = [visitors(keenness).problem.agents for keenness in (0.0, 1.0)]
    problem = pp.Problem(pp.SquaredLoss(), pp.Nodes(members), -1.0, target=None)
    path = thetas(pp.Experiment(problem, pp.DSGD(0.5, "complete")), steps=20, save_at=range(20))[:, 0]
    np.testing.assert_allclose(path[1:, 0], path[:-1].mean(1))
    assert path[1, 1] > -1


def test_a_subclass_whose_agents_leave_does_not_inherit_a_law_in_which_they_stay():
    class Discouraged(pp.GradientAscent):
        def presence(self, state):
            return self.labels + 0.5

    x, y = clusters(d=1)
    agents = Discouraged(x, y, pp.QuadraticUtility(0.5), 0.25)
    problem = pp.Problem(lambda theta, z: jnp.sum((theta - z[0]) ** 2), agents, np.zeros(1))
    np.testing.assert_allclose(pp.stable_point(problem).theta, 2 * np.average(x[:, 0], weights=y + 0.5))


def test_presence_resumes_between_the_engines(tmp_path):
    run(visitors, steps=13, replicates=8, out=tmp_path, engine="scan", sweep={"keenness": [0.1, 0.7]})
    resumed, whole = (
        run(visitors, steps=50, replicates=8, out=out, sweep={"keenness": [0.1, 0.7]}) for out in (tmp_path, None)
    )
    np.testing.assert_array_equal(resumed.values["theta"], whole.values["theta"])


@pytest.mark.thorough
@pytest.mark.parametrize("build", [visitors, lambda: talkers(2, 7), lambda: talkers(0, 60)])
def test_the_contract(build):
    pp.check_contract(build(), engine="kernel")


@pytest.mark.thorough
def test_both_modes_of_derivative_pass_through_neighbours(x64):
    def total(pull, start):
        experiment = talkers(2, 7, pull)
        problem = experiment.problem.replace(agents=experiment.problem.agents.replace(start=pp.PerAgent(start)))
        metrics = {"x": lambda now: now.agents["x"].sum()}
        return pp.simulate(experiment.replace(problem=problem), 0, steps=30, save_at=[], metrics=metrics).values["x"][
            -1, 0
        ]

    start = np.linspace(-1, 2, 60)
    difference = (total(0.6 + 1e-6, start) - total(0.6 - 1e-6, start)) / 2e-6
    np.testing.assert_allclose(
        [jax.jacfwd(total)(0.6, start), jax.grad(total, (0, 1))(0.6, start)[0]], difference, rtol=1e-6
    )
