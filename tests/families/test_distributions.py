"""Every family describes one distribution: that of responses simulated here without the library."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp, kstest
from strict import assert_allclose

from contirt.data.coding import Coding
from contirt.data.grid import DenseGrid
from contirt.families import Given, Spread, family_of

N = 40_000
ITEM, REVERSE = np.arange(4), np.array([False, True, False, True])
ETA, PSI = np.array([-1.1, 0.6, 1.9, -0.4]), np.array([1.3, 0.5, 2.4, 3.0])
GATES = np.array([[-2.0, -1.0, -np.inf, -2.5], [1.5, 1.0, 2.5, np.inf]])
TENTHS, FIVE = np.arange(11.0), np.arange(1.0, 6)


@dataclass(frozen=True)
class Case:
    """Four items, of which two are reversed. `grid` holds the possible responses if they are rounded."""

    boundary: str = "half_step"
    bounds: tuple = (0, 10)
    grid: np.ndarray | None = None
    binary: tuple = ()
    ogive: tuple = ()


CASES = {
    "normal": Case(),
    "censored": Case("censored"),
    "rounded": Case("censored", grid=TENTHS),
    "rounded, half a step from the bounds": Case("censored", (0.5, 5.5), FIVE),
    "rounded, a step from the bounds": Case("censored", (0, 6), np.arange(7.0)),
    "rounded, off centre": Case("censored", (0.7, 5.4), FIVE),
    "binary": Case(binary=(0, 1, 2, 3)),
    "ogive": Case(binary=(0, 1, 2, 3), ogive=(0, 1, 2, 3)),
    "inflated": Case("inflated"),
    "inflated and rounded": Case("inflated", grid=TENTHS),
    "mixed": Case("censored", binary=(1, 2), ogive=(2,)),
    "mixed, inflated and rounded": Case("inflated", grid=TENTHS, binary=(1, 2), ogive=(1,)),
}
each_case = pytest.mark.parametrize("name", CASES)


def gates_of(case):
    has = (case.boundary == "inflated") & ~np.isin(ITEM, case.binary)
    return np.where(has, GATES, [[-np.inf], [np.inf]])


@cache
def family_for(name):
    case = CASES[name]
    coding = Coding.declare(range(4), bounds=case.bounds, reverse=[1, 3], binary=list(case.binary), step=1).settled()
    coding = replace(coding, boundary=case.boundary, heaped=np.isfinite(gates_of(case)))
    if case.grid is not None:
        coding = replace(coding, rounding=True, origin=np.where(coding.binary, np.nan, case.grid[1]))
    return family_of(coding.for_draws(), case.ogive)


def given_at(name, eta):
    case, eta = CASES[name], np.atleast_2d(eta)
    extras = gates_of(case)[: len(family_for(name).extras), None]
    return Given(ITEM, eta, eta, np.where(np.isin(ITEM, case.binary), 1.702**2, PSI), extras)


def simulated(name, eta, rng):
    """Shares of the range, in the user's direction, at (persons, items) values of η."""
    case, shares = CASES[name], np.empty(eta.shape)
    (low, high), gates = case.bounds, gates_of(case)
    for item in ITEM:
        own, noise, logistic = eta[:, item], rng.normal(size=len(eta)), rng.logistic(size=len(eta))
        share = expit(own + np.sqrt(PSI[item]) * noise)
        if item in case.binary:
            share = 1.0 * (own + (1.702 * noise if item in case.ogive else logistic) > 0)
        elif case.grid is not None:
            grid = abs(REVERSE[item] - (case.grid - low) / (high - low))
            grid = grid[~np.isin(grid, np.flatnonzero(np.isfinite(gates[:, item])))]
            share = grid[abs(share[:, None] - grid).argmin(1)]
        elif case.boundary == "censored":
            share = np.where(abs(share - 0.5) > 0.45, share.round(), share)
        share = np.select([own + logistic < gates[0, item], own + logistic > gates[1, item]], [0, 1], share)
        shares[:, item] = abs(REVERSE[item] - share)
    return shares


def coded(name, shares):
    coding = family_for(name).coding
    return coding.encode(DenseGrid((coding.low + shares * (coding.high - coding.low)).T.copy()), str).T


@cache
def sample(name):
    return simulated(name, np.tile(ETA, (N, 1)), np.random.default_rng(1))


def assert_is_mean_of(expected, values):
    """Within four standard errors, and two draws for an event so rare that the sample shows no spread."""
    misses = abs(np.ravel(expected) - values.mean(0))
    assert (misses <= 4 * values.std(0) / np.sqrt(len(values)) + 2 / len(values)).all(), (expected, values.mean(0))


@each_case
def test_draws_have_the_distribution(name):
    family, given, rng = family_for(name), given_at(name, np.tile(ETA, (N, 1))), np.random.default_rng(2)
    drawn, coding = family.draw(given, rng.normal(size=(N, 4)) * np.sqrt(given.psi), rng), family.coding
    shares = (coding.decode(DenseGrid(drawn.T.copy())).T - coding.low) / (coding.high - coding.low)
    assert ks_2samp(shares.round(9), sample(name).round(9), method="asymp").pvalue.min() > 1e-3
    assert_is_mean_of(family.mean(given_at(name, ETA)), shares)


@each_case
def test_the_mean_and_the_chance_of_at_least_a_score(name):
    family, given, shares = family_for(name), given_at(name, ETA), sample(name)
    assert_is_mean_of(family.mean(given), shares)
    for share in (0.03, 0.1, 0.26, 0.5, 0.7, 0.97, 1.0):
        assert_is_mean_of(family.at_least(given, np.full(4, share)), shares >= share - 1e-9 * (share < 1))


@each_case
def test_the_chances_of_the_bounds(name):
    family, shares = family_for(name), abs(REVERSE - sample(name))
    margin = family.coding.margin / (family.coding.high - family.coding.low) * family.coding.rounding
    for bound, chance in enumerate(family.on_bounds(given_at(name, ETA))):
        assert_is_mean_of(chance, (abs(shares - bound) <= margin + 1e-9) & ~family.coding.binary)


@each_case
def test_atoms_are_the_distribution_of_the_deviance_and_score(name):
    family, given = family_for(name), given_at(name, ETA)
    chance, deviance, score = np.array([np.broadcast_arrays(*atom[:3]) for atom in family.atoms(given)]).swapaxes(0, 1)
    assert_allclose(chance.sum(0), 1, atol=1e-7)
    assert_allclose((chance * score).sum(0), 0, atol=1e-7)
    assert_allclose((chance * score**2).sum(0), family.information(given), rtol=1e-6)
    deviances, scores = family.observed(given_at(name, np.tile(ETA, (N, 1))), coded(name, sample(name)))
    assert_is_mean_of((chance * deviance).sum(0), deviances)
    assert_is_mean_of(np.zeros(4), scores)
    assert_is_mean_of(family.information(given), scores**2)


@each_case
def test_the_score_is_the_slope_of_the_log_probability(name):
    family, values, eta = family_for(name), coded(name, sample(name)[:200]), np.tile(ETA, (200, 1))
    known = Spread(*np.zeros((3, 200, 4)))
    down, up = (family.position(given_at(name, eta + shift), known, values).log for shift in (-1e-5, 1e-5))
    # Positions take the logistic as a mixture of normals, whose relative error grows in the tails.
    is_logistic = CASES[name].boundary == "inflated" or CASES[name].binary != CASES[name].ogive
    assert_allclose(
        family.observed(given_at(name, eta), values)[1], (up - down) / 2e-5, atol=5e-3 if is_logistic else 1e-7
    )


@each_case
def test_positions_are_uniform_when_eta_is_uncertain(name):
    rng, spread = np.random.default_rng(3), Spread(*np.full((3, N, 4), 0.6))
    values = coded(name, simulated(name, ETA + np.sqrt(0.6) * rng.normal(size=(N, 4)), rng))
    found = family_for(name).position(given_at(name, np.tile(ETA, (N, 1))), spread, values)
    assert_allclose(found.below + found.at + found.above, 1, atol=1e-7)
    assert kstest(found.below + rng.random((N, 4)) * found.at, "uniform", method="asymp").pvalue.min() > 1e-3
