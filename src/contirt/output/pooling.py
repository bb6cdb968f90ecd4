"""How much a fit pooled its items."""

from __future__ import annotations

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.inference.quantities import Quantities
from contirt.model.banks import LEVEL, NOISE, SLOPE


def pooling_table(quantities: Quantities) -> pd.DataFrame:
    """For each bank and parameter: the `median` item's value, the true `sd` between items, and the bank's weight.

    That weight is the share of the variance between items that an item's own responses leave unresolved.
    """
    solution, (values, _) = quantities.solution, quantities.item_estimates
    table, (block, item, factor), rows = solution.table, quantities.items.rows, []
    means = quantities.latent_estimates[0][0].reshape(len(table.blocks), -1)
    for prior in solution.problem.priors:
        bank = prior.bank
        chosen, is_continuous = (
            np.isin(item, bank.items) & (factor == bank.factor),
            table.family.has_variance[bank.items[0]],
        )
        found = {name: row[chosen] for name, row in zip(quantities.items.columns, values, strict=True)}
        medians = {name: float(np.nanmedian(row if name == "b" else abs(row))) for name, row in found.items()}
        slope, gap = medians.get("alpha", 1.0), medians["b"] - means[block[chosen], bank.factor].mean()
        weights = {"a": {SLOPE: 1.0, NOISE: -0.5}, "b": {SLOPE: -gap, LEVEL: -1 / slope}, "alpha": {SLOPE: 1.0}}
        for name in (name for name in weights if name in found and (is_continuous or name != "a")):
            # Over the blocks in which each item has the trait.
            combination: Array = bank.present * np.array([weights[name].get(kind, 0.0) for kind in bank.kinds])
            combination /= np.maximum(bank.present @ np.equal.outer(bank.kinds, bank.kinds), 1)
            if combination.any():
                before, after = (
                    np.vecdot((combination[:, None] @ cov)[:, 0], combination)
                    for cov in (prior.spread.cov(bank.kinds), prior.doubt)
                )
                shares, sd = (
                    after[before > 0] / before[before > 0],
                    np.sqrt(np.median(before)) * (1 if name == "b" else medians[name]),
                )
                label = table.factors[bank.factor] + (
                    "" if is_continuous or not table.family.has_variance.any() else ", binary"
                )
                rows.append(
                    (label, name, len(bank.items), medians[name], sd, np.median(shares), min(shares.max(), 1.0))
                )
    columns = ["bank", "parameter", "items", "median", "sd", "bank_weight", "bank_weight_max"]
    result = pd.DataFrame(rows, columns=columns)
    return (
        result.set_index(columns[:2])
        if result["bank"].nunique() > 1
        else result.drop(columns="bank").set_index("parameter")
    )
