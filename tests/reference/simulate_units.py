"""Write the data of units.R."""

from pathlib import Path

import numpy as np
from made_up import item_table, with_gaps
from made_up_units import diary, panel

if __name__ == "__main__":
    rng, items = np.random.default_rng(0), item_table(4).rename(lambda name: name.replace("q", "x"))
    waves = panel(items, 200, (0, 1, 3, 4), gain=0.2, dropout=0.1).iloc[:, :6]
    waves = waves.assign(age=rng.normal(size=200)[waves["id"]], arm=waves["id"] % 2)
    rows = diary(items, 1 + np.arange(80) % 14)
    rows = rows.iloc[:, :5].assign(
        stress=rows["theta"] - rows["mean"] + rng.normal(size=len(rows)),
        age=rows["mean"] + rng.normal(size=80)[rows["id"]],
    )
    gaps = rows.assign(**with_gaps(rows[["x2", "x3", "x4"]], 0.12))
    for name, table in {"waves": waves, "rows": rows, "rows_gaps": gaps}.items():
        table.to_csv(Path(__file__).parent / "data" / f"units_{name}.csv", index=False, float_format="%.4g")
