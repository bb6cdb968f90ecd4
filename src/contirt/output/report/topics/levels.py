"""How much of the variation lies between clusters."""

from __future__ import annotations

import numpy as np

from contirt.diagnostics.two_levels import icc_table
from contirt.output.report.section import Finding, Parts, Table
from contirt.output.report.subject import Subject
from contirt.output.report.words import percent, percents, quoted, when


def parts(subject: Subject) -> Parts:
    """Nothing unless the model has two levels."""
    if not subject.table.layout.has_levels or (table := icc_table(subject.quantities, 0.95)).empty:
        return
    names, blocks, variables = subject.names, len(subject.table.blocks), table.index.get_level_values(-1)
    of_factors = table[variables.isin(subject.table.factors)]
    shares = (table if of_factors.empty else of_factors)["icc"].dropna()
    ranges = [
        when(low < high, f"{percent(low)} to {percent(high)}")
        for low, high in zip(table["lower"], table["upper"], strict=True)
    ]
    if len(shares):
        low, high = percent(shares.min()), percent(shares.max())
        reach = when(len(of_factors) == 1 and bool(ranges[0]), f"The 95% interval is {ranges[0]}. ")
        yield Finding(
            f"{low if low == high else f'{low} to {high}'} of the variation in "
            f"{f'the {names.item}s' if of_factors.empty else 'scores'} lies between clusters",
            f"{reach}A cluster is all the rows with the same {quoted(subject.roles.cluster)}. The rest of the "
            "variation is from row to row within a cluster.",
        )
    yield Table(
        "Share of the variation that lies between clusters",
        "This is the intraclass correlation. At 0% clusters do not differ, and at 100% a cluster’s rows are alike.",
        {
            names.block_heading: names.block_cells(np.arange(blocks).repeat(len(table) // blocks)),
            "Variable": list(map(names.variable, variables)),
        },
        {"Share": percents(table["icc"]), "95% interval": ranges},
    )
