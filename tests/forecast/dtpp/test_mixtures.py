import numpy as np
import pytest

from streamer.forecast.dtpp.mixtures import Mixtures

SIZE = 1500
random = np.random.default_rng(0)
ONE_HUMP = random.lognormal(3, 0.5, SIZE)
TWO_HUMPS_AND_TIES = random.lognormal(random.choice([-4, 15], SIZE), 0.5) * (random.random(SIZE) > 0.3)


@pytest.fixture(scope="module")
def mixtures():
    gaps = np.concatenate([ONE_HUMP, TWO_HUMPS_AND_TIES, [1e-3, 1e8]])
    return Mixtures.fit(np.repeat([0, 1, 2], [SIZE, SIZE, 2]), gaps, activities=4, seed=0)


def test_each_activity_gets_its_own_components_and_share_of_ties(mixtures):
    assert (mixtures.weight[:2] > 0.01).sum(1).tolist() == [1, 2]
    np.testing.assert_allclose(mixtures.zero[:2], [0, 0.3], atol=0.03)


def test_quantiles_and_means_match_the_data(mixtures):
    levels = np.array([0.1, 0.5, 0.9])
    for row, gaps in enumerate([ONE_HUMP, TWO_HUMPS_AND_TIES]):
        np.testing.assert_allclose(mixtures.quantiles(levels)[row], np.quantile(gaps, levels), rtol=0.1)
        assert mixtures.means()[row] == pytest.approx(gaps.mean(), rel=0.05)


def test_a_wide_mixtures_mean_stays_within_its_data(mixtures):
    assert mixtures.means()[2] <= 1e8


def test_an_activity_that_nothing_followed_gets_the_waits_of_all(mixtures):
    np.testing.assert_array_equal(mixtures.weight[3], mixtures.weight[-1])


def test_the_density_integrates_to_one(mixtures):
    logs = np.linspace(-40, 60, 20_001)
    density = np.exp(mixtures.log_density(np.ones(len(logs), int), np.exp(logs)) + logs)
    tie = np.exp(mixtures.log_density(np.array([1]), np.zeros(1)))[0]
    assert np.trapezoid(density, logs) + tie == pytest.approx(1, abs=1e-3)
