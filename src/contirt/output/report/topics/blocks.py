"""How groups, occasions or classes differ, and whether they can be compared."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from contirt.errors import DataError, ModelError
from contirt.output.configural import configural_test
from contirt.output.mean_differences import mean_differences
from contirt.output.plots.canvas import size_for_rows
from contirt.output.report import words
from contirt.output.report.section import FIGURE_SIZE, MOST_ROWS, Finding, Method, Parts, Picture, Table
from contirt.output.report.subject import Subject
from contirt.output.report.topics.responses import average_table, averages, is_small
from contirt.output.report.words import LEVEL, counted, number, numbers, opening, when

_MOST_STATED = 3  # differences


def parts(subject: Subject) -> Parts:
    """Nothing unless there are several blocks."""
    table, names = subject.table, subject.names
    if len(table.blocks) == 1:
        return
    differences = _differences(subject)
    if differences is not None:
        yield _finding(subject, differences)
    elif table.factors:
        yield Finding(
            f"The scores of the {names.blocks} cannot be compared",
            "The model gives each a scale of its own, with no shared items to link them. So it does not say which "
            "scores higher.",
        )
    yield from sharing(subject, differences is not None)
    if table.factors and (differences is not None or not table.is_mixture):
        yield _distributions(subject, differences is not None)
    if differences is not None:
        yield _difference_table(subject, differences)
        yield Method(
            "Differences are between the means of the latent trait, not of estimated scores, over the pooled standard "
            "deviation of the two. Their p-values have Holm’s correction; their intervals have none."
        )
    yield from _pictures(subject)
    if subject.has_persons and not table.is_mixture and is_small(subject, len(table.blocks)):
        places = range(len(table.blocks))
        persons = subject.responses.persons
        members = 1.0 * np.equal.outer(places, np.asarray(persons.group)) * persons.counted
        yield from average_table(subject, names.block_cells(places), averages(subject, members), "")


def sharing(subject: Subject, compares: bool) -> Parts:
    """Whether the data bear out what the model holds equal. Classes are not observed, so they have no such test."""
    spec, names = subject.spec, subject.names
    if compares and not (spec.equal or spec.classes):
        yield Finding(
            f"The comparison assumes that the {names.item}s work alike",
            f"It rests on the parameters that the model ties or fixes across {names.compared}. That was not tested "
            "as a whole.",
        )
    if not spec.equal or spec.classes:
        return
    exceptions = when(spec.free or spec.partial, ", with the exceptions listed under Methods")
    assumed = f"The model assumes the same {names.shared(spec.equal)} across {names.compared}{exceptions}."
    try:
        test = None if spec.pool or not subject.has_persons else configural_test(subject.solution)
    except (DataError, ModelError):
        test = None
    topic = "The comparison" if compares else "The model"
    if test is None:
        yield Finding(
            f"{topic} assumes that the {names.item}s work alike", f"{assumed} That was not tested as a whole."
        )
        return
    if test.pvalue < LEVEL:
        outcome = when(compares, " So part of a difference in scores may come from how items are understood or used.")
        yield Finding(
            f"{topic} needs caution",
            f"{assumed} The data speak against that ({words.stated_test(*test)}).{outcome}",
        )
    else:
        yield Finding(
            f"The overall test finds no obstacle to {'comparing the scores' if compares else 'what is held equal'}",
            f"{assumed} The data are consistent with that ({words.stated_test(*test)}).",
        )
    yield Method("The equalities were tested together by the likelihood ratio to a model without them.")


def _differences(subject: Subject) -> pd.DataFrame | None:
    """With the positions of the blocks."""
    if not subject.table.factors:
        return None
    try:
        table = mean_differences(subject.quantities, "holm", 0.95)
    except ModelError:
        return None
    first, second = table.index.codes
    table = table.assign(first=first, second=second).reset_index(drop=True)
    return table if "factor" in table else table.assign(factor=subject.table.factors[0])


def _finding(subject: Subject, table: pd.DataFrame) -> Finding:
    blocks, tested = subject.names.blocks, table.dropna(subset=["p_adjusted", "effect_size"])
    if tested.empty:
        return Finding(
            f"The average scores of the {blocks} were not compared",
            "The model fixes the differences between them, or cannot say how uncertain they are.",
        )
    within = ""
    if subject.roles.arms and subject.roles.timeline:
        (groups, others), (times, other_times) = divmod(tested[["first", "second"]].T.values, subject.roles.occasions)
        if (is_matched := (groups == others) | (times == other_times)).any():
            tested, within = tested[is_matched], " within a group or an occasion"
    ranked = tested.sort_values("effect_size", key=abs, ascending=False, kind="stable")
    clear = ranked[ranked["p_adjusted"] < LEVEL]
    text = " ".join(_difference(subject, row) for _, row in ranked.iterrows()) if len(ranked) <= _MOST_STATED else ""
    if not text:
        stated = clear[:2] if len(clear) else ranked[:1]
        text = (
            f"Of {counted(len(ranked), 'comparison')}{within}, {len(clear) or 'none'} "
            f"{'is' if len(clear) < 2 else 'are'} clear. The largest{when(len(clear), ' of those')}: "
        ) + " ".join(_difference(subject, row) for _, row in stated.iterrows())
    if subject.roles.moderators.columns:
        text += " This is for persons who are average, or in the first category, on the other characteristics."
    which = f"The {blocks}" if subject.table.one_scale else f"Those {blocks} that share a scale"
    return Finding(f"{which} {'differ' if len(clear) else 'do not differ clearly'} in their average score", text)


def _difference(subject: Subject, row: pd.Series) -> str:
    pair, size = [row["first"], row["second"]], row["effect_size"]
    ends = row["effect_size_lower"], row["effect_size_upper"]
    if size < 0:
        pair, size, ends = pair[::-1], -size, (-ends[1], -ends[0])
    higher, lower = (subject.names.block(subject.table.blocks[place]) for place in pair)
    if round(size, 2) == 0:
        return f"{opening(subject.names.score(row['factor']))} is all but the same for {higher} and {lower}."
    doubt = when(row["p_adjusted"] >= LEVEL, ", which could be chance")
    doubt += when(doubt and row["pvalue"] < LEVEL, " among several comparisons")
    return (
        f"{opening(subject.names.score(row['factor']))} is {number(size)} SD higher for {higher} than for "
        f"{lower}{words.with_interval(*ends)}{doubt}."
    )


def _distributions(subject: Subject, is_linked: bool) -> Table:
    table = subject.table
    names = subject.names
    ((means, variances, _), (errors, *_)) = subject.quantities.latent_estimates
    block, factor = np.indices((len(table.blocks), len(table.factors))).reshape(2, -1)
    sizes = subject.responses.group_sizes
    guide = "Each has a scale of its own, so these rows say nothing of which scores higher."
    if is_linked:
        guide = "An average marked as fixed sets the origin of the scale, and the others are measured from it."
        guide += when(not table.one_scale, " Only the pairs in the next table are on one scale.")
    return Table(
        "The scores of each" if not is_linked else "Average and spread of the scores",
        guide,
        {names.block_heading: names.block_cells(block), "Factor": names.factor_cells(factor)},
        {
            "Rows" if table.layout.has_levels else "Persons": [] if table.is_mixture else numbers(sizes[block], 0),
            "Share": words.percents(subject.solution.proportions()[block]) if table.is_mixture else [],
            "Average (standard error)": words.estimates(means, errors),
            "Standard deviation": numbers(np.sqrt(variances)),
        },
    )


def _difference_table(subject: Subject, table: pd.DataFrame) -> Table:
    names, title = subject.names, "Differences in the average score"
    if len(table) > MOST_ROWS:
        table = table.sort_values("effect_size", key=abs, ascending=False, kind="stable")[:MOST_ROWS]
        title = f"The {MOST_ROWS} largest differences in the average score"
    return Table(
        title,
        "A positive difference means that the first scores higher. Clear differences are in bold. The p-values allow "
        "for making several comparisons, and the intervals do not.",
        {
            names.block_heading: names.block_cells(table["first"]),
            "Compared with": names.block_cells(table["second"]),
            "Factor": names.factor_cells(map(subject.table.factors.index, table["factor"])),
        },
        {
            "Difference (SD)": numbers(table["effect_size"]),
            "95% interval": words.intervals(table["effect_size_lower"], table["effect_size_upper"]),
            "Adjusted p-value": words.pvalues(table["p_adjusted"]),
        },
        list(table["p_adjusted"] < LEVEL),
    )


def _pictures(subject: Subject) -> Parts:
    table, names = subject.table, subject.names
    for factor in subject.drawn_factors[:3] if table.one_scale else ():
        if subject.roles.timeline:
            yield Picture(
                f"The average of {names.score(factor)} over time",
                "Each dot is an average that the model estimates.",
                partial(subject.plots.trajectories, factor=factor, persons=0),
                y="Score",
            )
        else:
            yield Picture(
                f"The distribution of {names.score(factor)} in the {names.blocks}",
                "The further to the right a curve lies, the higher the scores. The more two curves overlap, the less "
                "they differ.",
                partial(subject.plots.theta, factor=factor),
                "Score",
                "",
                size_for_rows(2 * len(table.blocks)) if len(table.blocks) > 4 else FIGURE_SIZE,
            )
