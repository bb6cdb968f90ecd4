"""From a thin bank of reading passages to a conversion table and the students below a benchmark.

The data is simulated: no real child's scores are used. It writes reading.json, conversion.csv, below_benchmark.csv and
reading.png to the current folder.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import contirt as ct

BOUNDS, BENCHMARK = (0, 300), 70  # words correct per minute

# 500 students read five of 80 passages each, and some passages are given ten times as often as others.
rng = np.random.default_rng(1)
bank = pd.DataFrame(
    {"a": 3 * rng.lognormal(0, 0.15, 80), "b": rng.normal(1.1, 0.2, 80), "alpha": 0.7 * rng.lognormal(0, 0.08, 80)},
    index=[f"passage{k}" for k in range(1, 81)],
)
every = ct.Calibration(bank, bounds=BOUNDS).simulate(500, random_state=rng).round().rename_axis("student")
ranks = (rng.gumbel(size=every.shape) + np.log(np.linspace(1, 0.1, 80))).argsort(1).argsort(1)
readings = every.where(ranks >= 75).reset_index().melt("student", var_name="passage", value_name="wcpm").dropna()

fit = ct.crm(ct.Responses.from_long(readings, person="student", item="passage", response="wcpm", bounds=BOUNDS))
print("Simulated data. Thin passages are drawn towards the bank:")
print(fit.summary().tables["Pooling"].round(2), end="\n\n")

# Everyone is reported on the same three passages, whichever they read.
reference = fit.item_params()["n"].nlargest(3).index.tolist()
decisions = fit.classify(cut=BENCHMARK, items=reference)
below = fit.scale_scores(items=reference).join(decisions.table).query("not above").sort_values("score")
below.to_csv("below_benchmark.csv", float_format="%.2f")
print(decisions, "\n\nThe students below it who are nearest to it:", below.tail().round(2), sep="\n", end="\n\n")

# What a score on a rarely read passage is worth on the reference passages.
rare = fit.item_params()["n"].idxmin()
conversion = fit.equate(source=rare, target=reference)
conversion.to_csv("conversion.csv", float_format="%.1f")
print(conversion.loc[20:160:20].round(1), end="\n\n")

# Next term, the saved calibration scores children on whichever passages they read.
fit.calibration.save("reading.json")
new = pd.DataFrame({"passage5": [62, None, 110], "passage40": [70, 35, None]}, index=["child1", "child2", "child3"])
print(ct.load("reading.json").scale_scores(new, items=reference).round(1), end="\n\n")
print(ct.shorten(fit, length=2, at=decisions.theta_cut))

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
decisions.plot(left)
fit.plot.equating(right, source=rare, target=reference)
figure.suptitle("Reading fluency (simulated data)")
figure.savefig("reading.png")
