import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from ppjax.core import random
from ppjax.core.streams import Purpose, Streams, replicate_states, seed_words
from ppjax.core.subsets import subset, subset_one_by_one
from tests.helpers import assert_within_error

pytestmark = pytest.mark.usefixtures("x64")

RARE = 1e-5


def states(steps, replicates, first=1, seed=0, purpose=Purpose.AGENT):
    roots = replicate_states(seed_words(seed), jnp.arange(replicates))
    return Streams(roots, first + jnp.arange(steps)[:, None]).at(purpose, 0)


def normals(*args, **options):
    return np.asarray(jax.jit(lambda s: random.normal_from_words(random.word(s, 0)))(states(*args, **options)), float)


def test_splitmix64_gives_its_published_sequence():
    published = [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
        4593380528125082431,
        16408922859458223821,
    ]
    assert random.word(np.uint64(1234567), jnp.arange(5)).tolist() == published
    assert jax.random.bits(random.as_key(jnp.uint64(1234567)), (5,), jnp.uint64).tolist() == published


def test_normal_draws_have_the_normal_law_and_its_tails():
    draws = normals(4000, 5000).ravel()
    edges = np.concatenate([[-np.inf, -4.5, -4], np.linspace(-3.5, 3.5, 141), [4, 4.5, np.inf]])
    assert stats.chisquare(np.histogram(draws, edges)[0], draws.size * np.diff(stats.norm.cdf(edges))).pvalue > RARE
    for level in (3, 4, 5):
        expected = 2 * stats.norm.sf(level) * draws.size
        assert_within_error((np.abs(draws) > level).sum(), expected, math.sqrt(expected))


def test_normal_draws_are_box_muller_out_to_the_last_word():
    radius_bits = np.array([0, 1, 1000, 2**20, 2**39, 2**40 - 1], np.uint64)[:, None]
    angle_bits = np.array([0, 5, 2**22, 2**23, 2**24 - 1], np.uint64)
    exact = np.sqrt(-2 * np.log((radius_bits + 0.5) / 2**40)) * np.sin(np.pi * ((angle_bits + 0.5) / 2**24 - 0.5))
    np.testing.assert_allclose(random.normal_from_words(radius_bits << np.uint64(24) | angle_bits), exact, atol=3e-6)
    assert exact.max() > 7.5


def test_draws_are_independent_between_steps_replicates_seeds_and_purposes():
    draws = normals(1000, 1000)
    pairs = [(draws[:-lag], draws[lag:]) for lag in (1, 2, 256)] + [(draws[:, :-1], draws[:, 1:])]
    pairs += [(draws[:-1, 1:], draws[1:, :-1]), (draws[:500, :500], draws[500:, 500:].T)]
    others = [{"seed": 1}, {"purpose": Purpose.LEARNER}, {"first": 1 + 2**24}, {"first": 1 + 2**32}]
    for a, b in pairs + [(draws, normals(1000, 1000, **other)) for other in others]:
        joint = np.histogram2d(special.ndtr(a.ravel()), special.ndtr(b.ravel()), 16, [[0, 1]] * 2)[0]
        assert stats.chisquare(joint.ravel()).pvalue > RARE
    # Nor is any single pair of replicates tied together.
    correlations = np.corrcoef(draws.T)[np.triu_indices(1000, 1)] * math.sqrt(1000)
    assert np.abs(correlations).max() < stats.norm.isf(RARE / correlations.size / 2)


def test_indices_are_the_exact_top_of_the_product():
    words = random.word(np.uint64(3), jnp.arange(1000))
    for size in (1, 7, 10**6, 2**32 - 1):
        assert random.index_from_words(words, np.uint64(size)).tolist() == [w * size >> 64 for w in words.tolist()]


def test_every_subset_is_equally_likely():
    picks = np.sort(jax.vmap(lambda stream: subset(stream, 7, 3))(states(200, 500).ravel()))
    found, counts = np.unique(picks, axis=0, return_counts=True)
    assert list(map(tuple, found)) == list(itertools.combinations(range(7), 3))
    assert stats.chisquare(counts).pvalue > RARE


@pytest.mark.parametrize("way", [subset, subset_one_by_one])
@pytest.mark.parametrize(("size", "count"), [(5, 1), (6, 5), (200, 30), (41, 40), (200, 199), (10**5, 50)])
def test_every_way_of_drawing_a_subset_is_floyds(size, count, way):
    streams = states(4, 5).ravel()
    picks = jax.jit(jax.vmap(lambda stream: way(stream, size, count)))(streams)
    for state, found in zip(streams, picks.tolist(), strict=True):
        expected = []
        for ceiling, word in zip(
            range(size - count, size), random.word(state, jnp.arange(count)).tolist(), strict=True
        ):
            draw = word * (ceiling + 1) >> 64
            expected.append(ceiling if draw in expected else draw)
        assert found == expected


def test_our_keys_work_with_jax_random():
    first, second = jax.random.split(random.as_key(jnp.uint64(5)))
    assert stats.kstest(jax.random.gamma(first, 2.0, (20_000,)), stats.gamma(2).cdf).pvalue > RARE
    assert stats.kstest(jax.random.uniform(jax.random.fold_in(second, 3), (20_000,)), "uniform").pvalue > RARE
