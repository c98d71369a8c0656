"""Each distribution test would fail a true sampler once in 10,000 seeds."""

from itertools import islice

import numpy as np
import pytest
from scipy import stats

from banditlog.compiling.decorators import compiled
from banditlog.engine import streams
from tests import oracles

LEVEL = 1e-4
SAMPLERS = ("uniform", "normal", "gamma", "beta", "binomial")


@compiled
def _words(seed, start, found):
    for i in range(len(found)):
        found[i] = streams.draw(seed, start + i)


@compiled
def _samples(which, seed, a, b, found):
    for i in range(len(found)):
        word = streams.draw(seed, i)
        if which < 2:
            found[i] = streams.normal(word) if which else streams.uniform(word)
        elif which < 4:
            found[i] = streams.gamma(word, a) if which == 2 else streams.beta(word, a, b)
        else:
            found[i] = streams.binomial(word, int(a), b)


def words(seed, count, start=0):
    found = np.empty(count, np.uint64)
    _words(np.uint64(seed), start, found)
    return found.tolist()


def sample(name, a=0, b=0, count=100_000, seed=0):
    found = np.empty(count)
    _samples(SAMPLERS.index(name), np.uint64(seed), float(a), float(b), found)
    return found


def fits(values, distribution, bins=100):
    """Pearson's test, on bins of about equal mass and on finer ones in both tails."""
    tail = np.geomspace(20 / len(values), 1 / bins, 6)[:-1]
    edges = np.unique(distribution.ppf([*tail, *np.arange(1, bins) / bins, *1 - tail]))
    edges = edges[distribution.sf(edges) > 10 / len(values)]
    observed = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(values)
    return stats.chisquare(observed, expected).pvalue > LEVEL


def test_the_generator_gives_the_published_splitmix64_vector():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    assert words(1234567, 4) == list(islice(oracles.splitmix64(1234567), 4)) == published


@pytest.mark.parametrize("seed", [0, 1, 2**63, 2**64 - 1])
def test_any_draw_can_be_had_without_those_before_it(seed):
    assert words(seed, 1000) == list(islice(oracles.splitmix64(seed), 1000))
    assert words(seed, 1, start=3_999_999_999) == [oracles.word(seed, 3_999_999_999)]


def test_uniform_is_the_top_53_bits():
    assert sample("uniform", count=500, seed=9).tolist() == [oracles.uniform(9, index) for index in range(500)]


def test_uniforms_are_even_and_independent_along_a_stream_and_across_neighbouring_seeds():
    first, second = sample("uniform", seed=0), sample("uniform", seed=1)
    assert fits(first, stats.uniform())
    for pair in ((first[::2], first[1::2]), (first, second)):
        assert stats.chisquare(np.histogram2d(*pair, bins=20, range=[(0, 1)] * 2)[0].ravel()).pvalue > LEVEL


def test_normals_are_normal_in_every_layer_of_the_ziggurat():
    assert fits(sample("normal", count=2_000_000), stats.norm(), bins=1000)


def test_normals_have_the_right_tails_beyond_the_ziggurat():
    values = (sample("normal", count=2_000_000, seed=seed) for seed in range(10))
    far = np.concatenate([each[abs(each) > 3.45] for each in values])
    assert stats.binomtest(len(far), 20_000_000, 2 * stats.norm.sf(3.45)).pvalue > LEVEL
    assert stats.binomtest(int((far > 0).sum()), len(far)).pvalue > LEVEL
    assert stats.kstest(abs(far), stats.truncnorm(3.45, np.inf).cdf).pvalue > LEVEL


@pytest.mark.parametrize("shape", [0.5, 0.99, 1, 1.5, 3, 10, 250.5, 1e6, 4e9])
def test_gammas_follow_the_gamma_distribution(shape):
    assert fits(sample("gamma", shape, count=500_000), stats.gamma(shape))


@pytest.mark.parametrize("shapes", [(1, 1), (0.5, 0.5), (0.5, 7), (2, 1), (1.3, 2.7), (41, 61), (1, 1e6), (2e8, 8e8)])
def test_betas_follow_the_beta_distribution(shapes):
    assert fits(sample("beta", *shapes), stats.beta(*shapes))


@pytest.mark.parametrize(
    ("trials", "probability"),
    [
        (1, 0.3),
        (10, 0.98),
        (32, 0.5),
        (33, 0.5),
        (100, 0.02),
        (1001, 0.7),
        (10**9, 0.4),
        (10**9, 3e-9),
        (10**6, 0.99999),
    ],
)
def test_binomials_follow_the_binomial_distribution(trials, probability):
    values = sample("binomial", trials, probability)
    assert (values == values.round()).all()
    assert fits(values, stats.binom(trials, probability))


@pytest.mark.parametrize("trials", [1, 32, 33, 10**9])
def test_binomials_at_probability_0_and_1_are_certain(trials):
    assert set(sample("binomial", trials, 0, count=2000)) == {0}
    assert set(sample("binomial", trials, 1, count=2000)) == {trials}


@pytest.mark.parametrize(
    ("arguments", "golden"),
    [
        (("normal",), [0.3067828506807032, -1.0395843922774977, 0.9598783469337816]),
        (("gamma", 0.5), [0.21127777812166518, 0.2768061237051739, 0.3429033532961604]),
        (("gamma", 30), [31.106518110812896, 29.541389097431907, 36.68727282704014]),
        (("beta", 2, 3.5), [0.3529023224593531, 0.49079976183191676, 0.03487080151195688]),
        (("binomial", 10, 0.3), [4.0, 4.0, 3.0]),
        (("binomial", 1000000000, 0.3), [300006887.0, 300010569.0, 299990669.0]),
    ],
)
def test_samplers_give_the_golden_vectors_of_engine_1(arguments, golden):
    assert sample(*arguments, count=3, seed=2024).tolist() == golden
