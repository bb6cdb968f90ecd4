"""Comparisons with the tables that sem.R stores."""

import pandas as pd
from reference.stored import assert_agrees


def keyed(rows, grouped):
    """Indexed as sem.R names rows: "f=~x2", or "x1~1|east" with groups. The two sides of a covariance are sorted."""
    keys = []
    for lhs, op, rhs, block in zip(rows["lhs"], rows["op"], rows["rhs"].fillna(""), rows["block"], strict=True):
        text = "~~".join(sorted([lhs, rhs])) if op == "~~" else f"{lhs}{op}{rhs}"
        keys.append(f"{lhs}:=" if op == ":=" else f"{text}|{block}" if grouped else text)
    return rows.set_axis(keys)


def assert_rows_agree(ours, stored):
    theirs = pd.DataFrame(stored).set_index("key")
    # Listing a predictor's own moments, or a parameter that is fixed at zero, is optional.
    theirs = theirs[theirs.index.isin(ours.index) | (theirs["given"] == 0) & (theirs["est"] != 0)]
    ours = ours[ours.index.isin(theirs.index) | (ours["est"] != 0)]
    assert sorted(ours.index) == sorted(theirs.index)
    ours = ours.loc[theirs.index]
    assert list(ours.index[ours["se"] > 1e-7]) == list(theirs.index[theirs["se"] > 1e-7])
    for column in ("est", "se", "std_lv", "std_all", "std_all_se"):
        known = theirs[column].dropna()  # lavaan does not standardise by a variance of zero
        assert_agrees(ours.loc[known.index, column], known, "se" if column.endswith("se") else "estimate", column)


def assert_measures_agree(ours, stored):
    for name, value in stored.items():
        quantity = "count" if name in ("npar", "ntotal", "df", "baseline.df") else "index"
        quantity = "chisq" if "chisq" in name else "llf" if name == "logl" else quantity
        if value is not None:
            assert_agrees(ours[name.replace(".", "_")], value, quantity, name)
