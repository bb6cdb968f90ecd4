"""How far the default integration of two factors lies from quadrature with 25 points on each.

python tests/validation/propagation.py
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

N, MODEL = 1000, "f =~ q0 + q1 + q2 + q3\ng =~ q4 + q5 + q6 + q7"
rng = np.random.default_rng(0)
theta = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], N).repeat(4, 1)
logits = theta + 0.7 * rng.normal(size=(N, 8)) + np.linspace(-0.5, 0.5, 8)
DESIGNS = {
    "censored": ((100 * expit(2.5 * (logits + 1.2))).round(), {"bounds": (0, 100)}),
    "five points": ((4 * expit(logits)).round(), {"bounds": (0, 4)}),
    "binary": (1.0 * (rng.random((N, 8)) < expit(1.5 * theta)), {"binary": True}),
}

for name, (scores, options) in DESIGNS.items():
    data = pd.DataFrame(scores).add_prefix("q")
    default, exact = (ct.crm(data, model=MODEL, quadrature_points=points, **options) for points in (None, 25))
    print(
        f"{name:12} estimates {((default.params - exact.params) / exact.bse).abs().max():.3f} SE, "
        f"errors {(default.bse / exact.bse - 1).abs().max():.1%}, llf {abs(default.llf - exact.llf) / N:.4f} a person, "
        f"scores {(default.theta() - exact.theta()).abs().max(axis=None):.3f}"
    )
