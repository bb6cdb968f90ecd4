"""Write data/sem_*.csv. The stored results belong to these files: rerun sem.R after this."""

from pathlib import Path

import numpy as np
import pandas as pd


def noise(rng, *shape):
    """Student's t on 8 degrees of freedom, with variance 1."""
    return rng.standard_t(8, shape) * np.sqrt(6 / 8)


def survey(rng, n=400):
    """Three scales with a general factor, two mediators and two outcomes. `sex` first appears as 2."""
    sex, site = np.append(2, rng.integers(1, 3, n - 1)), np.array(["west", "east", "north"])[np.arange(n) % 3]
    school, z = rng.integers(0, 50, n), rng.integers(0, 2, n)
    x = 1 + noise(rng, n) + 0.3 * sex
    w = 0.3 * x + noise(rng, n)
    general = 0.3 * x + 0.3 * z + 0.2 * (site == "east") + 0.3 * noise(rng, 50)[school] + 0.7 * noise(rng, n)
    specific = 0.7 * noise(rng, n, 3) * (0.85 + 0.1 * sex[:, None]) + np.outer(w, [0.15, 0, -0.1])
    slopes = np.array([[1, 0.8, 1.1, 0.7], [0.9, 1, 0.7, 0.8], [1, 1.2, 0.8, 0.9]])
    items = slopes * general[:, None, None] + np.add(slopes, [0.1, 0.2, -0.2, 0]) * specific[..., None]
    items = (items + 0.8 * noise(rng, n, 3, 4)).reshape(n, 12) + rng.uniform(1, 4, 12)
    items[:, [1, 5]] += 0.35 * noise(rng, n, 1)
    items[:, 2] += 0.25 * sex
    m1 = 0.5 * x + 0.2 * x * w + 0.3 * general + noise(rng, n)
    m2 = 1 + 0.3 * m1 + 0.5 * w + 0.3 * z + noise(rng, n)
    y = 2 + 0.4 * m1 + 0.3 * m2 + 0.1 * sex * x + 0.4 * (general + specific[:, 1]) + noise(rng, n)
    v = 0.3 * y + 0.2 * m2 + 0.3 * (general + specific[:, 2]) + noise(rng, n)
    data = pd.DataFrame(items, columns=[f"{scale}{k}" for scale in "abc" for k in range(1, 5)])
    data = data.assign(m1=m1, m2=m2, y=y, v=v, x=x, w=w, z=z, sex=sex, site=site, school=school, room=2 * school + sex)
    return data.assign(weight=rng.gamma(4, 0.5, n) + 0.2).round(2)


def panel(rng, n=400):
    """Five waves of y, which grows, and of x, with lagged effects both ways."""
    age, arm = noise(rng, n), rng.integers(0, 2, n)
    level = 3 + 0.4 * age + noise(rng, n)
    slope = 0.4 + 0.3 * arm + 0.1 * (level - 3) + 0.4 * noise(rng, n)
    curve, trait = -0.05 + 0.13 * noise(rng, n), 0.4 * level + 0.8 * noise(rng, n)
    drift, state, columns = 0.25 * noise(rng, n), np.zeros((n, 2)), {}
    for t in range(5):
        state = state @ [[0.15, 0.1], [0.1, 0.2]] + noise(rng, n, 2) @ [[0.9, 0.2], [0, 0.8]]
        columns[f"y{t + 1}"] = level + slope * t + curve * t * (t - 4) + state[:, 0]
        columns[f"x{t + 1}"] = trait + drift * t + state[:, 1]
    return pd.DataFrame(columns).sort_index(axis=1).assign(age=age, arm=np.array(["wait", "drug"])[arm]).round(2)


def lags(rng, n=400):
    """Four waves of x and y about each person's own level, with lagged effects both ways."""
    level, state, columns = noise(rng, n, 2) @ [[1, 0.4], [0, 0.9]], noise(rng, n, 2), {}
    for t in range(1, 5):
        state = state @ [[0.35, 0.2], [0.1, 0.3]] + noise(rng, n, 2) @ [[0.9, 0.2], [0, 0.8]]
        columns[f"x{t}"], columns[f"y{t}"] = (3 + level + state).T
    return pd.DataFrame(columns).round(2)


def states(rng, n=350):
    """Three indicators (p, q, r) on three occasions, each with a stable part of its own."""
    occasions = noise(rng, n, 1) + 0.7 * noise(rng, n, 3) + np.arange(3) * (0.3 + 0.3 * noise(rng, n, 1))
    own = noise(rng, n, 3, 1) * 0.6
    values = occasions[:, None] * [[1], [0.8], [1.1]] + own + 0.65 * noise(rng, n, 3, 3) + [[2], [3], [1]]
    return pd.DataFrame(values.reshape(n, 9), columns=[f"{name}{t}" for name in "pqr" for t in (1, 2, 3)]).round(2)


def traits(rng, n=400):
    """Sixteen items of four correlated factors, in mixed order, some reversed and with cross-loadings."""
    loadings = rng.normal(0, 0.1, (16, 4))
    loadings[np.arange(16), [0, 1, 0, 1, 0, 1, 0, 1, 2, 2, 2, 2, 3, 3, 3, 3]] = rng.uniform(0.6, 1, 16)
    loadings[[2, 9], [1, 0]] = 0.35
    loadings[[4, 13]] *= -1
    values = (0.85 * noise(rng, n, 4) + 0.5 * noise(rng, n, 1)) @ loadings.T + 0.7 * noise(rng, n, 16)
    return pd.DataFrame(values * rng.uniform(0.7, 2, 16) + 3, columns=[f"i{j + 1}" for j in range(16)]).round(2)


def with_gaps(rng, data, columns):
    """Hide a twelfth of the values in `columns`, in a dozen patterns, more often where the first column is high."""
    patterns = rng.random((12, len(columns))) < 0.16
    patterns[np.arange(len(columns)) % 12, np.arange(len(columns))] = True
    chosen = rng.random(len(data)) < np.where(data.iloc[:, 0] > data.iloc[:, 0].median(), 0.5, 0.25)
    return data.assign(**data[columns].mask(patterns[rng.integers(0, 12, len(data))] & chosen[:, None]))


if __name__ == "__main__":
    folder = Path(__file__).parent / "data"
    gaps = {survey: r"^([abcm]\d|y|v|w)$", panel: r"^[xy][2-5]", traits: r"^i", lags: r"^[xy]"}
    for seed, make in enumerate([survey, panel, states, traits, lags]):
        rng = np.random.default_rng(seed)
        data = make(rng)
        tables = {make.__name__: data}
        if make in gaps:
            tables[f"{make.__name__}_gaps"] = with_gaps(rng, data, list(data.filter(regex=gaps[make]))[1:])
        if make is survey:
            units = {"a2": 100, "a3": 0.05, "b1": 20, "x": 50, "m1": 0.1, "y": 200}
            tables["survey_units"] = data[[*units, "a1", "b2", "b3"]].mul(units | dict.fromkeys(["a1", "b2", "b3"], 1))
        for name, table in tables.items():
            table.to_csv(folder / f"sem_{name}.csv", index=False, float_format="%g")
