"""A simulated mediation, and the moments of a table of paths, worked out without the library."""

import numpy as np
import pandas as pd
from scipy.special import expit

ITEMS = [f"q{item}" for item in range(1, 7)]
TWO = "f =~ q1 + q2 + q3\ng =~ q4 + q5 + q6\n"
MEDIATION = TWO + "f ~ x\nm ~ a*f + z\ng ~ b*m + c*f\nab := a*b\n"
LOADINGS = dict(zip(ITEMS, [1.0, 0.8, 1.2] * 2, strict=True))
TRUTH = {"f~x": 0.5, "m~f": 0.6, "m~z": 0.4, "g~m": 0.5, "g~f": 0.2, "m~~m": 1.0, "f~~f": 1.0, "g~~g": 0.64}
TRUTH |= {"f=~q2": 0.8, "f=~q3": 1.2, "g=~q5": 0.8, "g=~q6": 1.2, "ab:=a*b": 0.3}


def mediation(n, seed=0):
    """The variables of `MEDIATION` without bounds, an outcome `y` of g, and a group, a weight and a cluster."""
    rng = np.random.default_rng([seed, n])
    x, z = rng.normal(size=(2, n))
    f = 0.5 * x + rng.normal(size=n)
    m = 0.6 * f + 0.4 * z + rng.normal(size=n)
    g = 0.5 * m + 0.2 * f + 0.8 * rng.normal(size=n)
    items = np.repeat([f, g], 3, 0).T * list(LOADINGS.values()) + 0.5 + 0.8 * rng.normal(size=(n, 6))
    return pd.DataFrame(items, columns=ITEMS).assign(
        x=x,
        z=z,
        m=m,
        y=0.5 * g + rng.normal(size=n),
        school=["B", "A"] * (n // 2),
        weight=rng.integers(1, 4, n),
        room=rng.integers(0, 40, n),
    )


def sliders(data, columns=ITEMS):
    """With these columns as the scores from 0 to 100 of which they are the logits."""
    return data.assign(**100 * expit(data[columns]))


def by_name(table, column="est"):
    """A column of `sem_params()`, indexed as in 'f=~q1'."""
    return table[column].set_axis(table["lhs"] + table["op"] + table["rhs"])


def moments(table, given):
    """Each person's means of all variables given the columns of `given`, and their covariances."""
    table = table[table["op"] != ":="]
    names = [name for name in dict.fromkeys([*table["lhs"], *table["rhs"]]) if name and name not in given]
    paths, spread = (pd.DataFrame(0.0, names, names) for _ in range(2))
    offsets = pd.DataFrame(0.0, given.index, names)
    for lhs, op, rhs, est in table[["lhs", "op", "rhs", "est"]].itertuples(index=False):
        if op == "~~":
            spread.loc[lhs, rhs] = spread.loc[rhs, lhs] = est
        elif op == "~1" or rhs in given:
            offsets[lhs] += est * (1 if op == "~1" else given[rhs])
        else:
            paths.loc[(rhs, lhs) if op == "=~" else (lhs, rhs)] = est
    effects = pd.DataFrame(np.linalg.inv(np.eye(len(names)) - paths), names, names)
    return offsets @ effects.T, effects @ spread @ effects.T
