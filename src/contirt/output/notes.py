"""What a reader of a fit must be told, in words."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.data.treatment import TREATMENTS
from contirt.diagnostics.habits import has_marked_style, marked_habits
from contirt.errors import DataError, ModelError, listed, shown
from contirt.estimation.verdict import cautions
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.model.spec import CRM, GROUP_EQUAL, GROWTH, SEM, Spec
from contirt.output.configural import configural_test


def model_title(solution: Solution) -> str:
    """The kind of model."""
    spec, roles = solution.spec, solution.responses.persons.roles
    title = spec.preset.title
    if len(solution.table.factors) > 1:
        title += f" with {len(solution.table.factors)} factors"
    title += ", response style" * spec.style
    title += ("", ", linear growth", ", quadratic growth")[spec.growth]
    parts = [f"{len(roles.arms)} groups"] * bool(roles.arms) + [f"{roles.occasions} occasions"] * bool(roles.timeline)
    parts = parts + [f"{spec.classes} latent classes"] * solution.table.is_mixture
    title += f", {' of '.join(parts)}" * bool(parts)
    return title + f", moderated by {', '.join(map(str, roles.moderators.columns))}" * bool(roles.moderators.columns)


def notes(quantities: Quantities) -> list[str]:
    """Warnings first, then what was done with the data, then how to read the blocks."""
    solution = quantities.solution
    warnings = [f"{type(caution).__name__}: {caution}" for caution in cautions(solution)]
    return [
        *warnings,
        *_item_notes(quantities),
        *_data_notes(solution),
        *_habit_notes(solution),
        *_moderator_notes(solution),
        *_block_notes(solution),
    ]


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def opposed_items(quantities: Quantities) -> Array:
    """Which items have a negative loading where a positive one is expected."""
    solution = quantities.solution
    slopes = solution.parameters.slopes[:, solution.table.variables.observed, : len(solution.table.factors)]
    against = ((slopes < 0) & quantities.items.loads).any((0, 2))
    return against & ~solution.responses.coding.unbounded & (not solution.spec.rotation)


def _item_notes(quantities: Quantities) -> Iterator[str]:
    solution, coding = quantities.solution, quantities.solution.responses.coding
    if (against := opposed_items(quantities)).any():
        yield f"These items run against theta, so their a and alpha are negative: {listed(coding.index[against], 30)}."
    if coding.reverse.any():
        yield f"Reversed before fitting: {listed(coding.index[coding.reverse], 30)}."
    if solution.spec.fixed:
        yield f"Fixed parameters, of {listed(solution.spec.fixed)}, set the scale of theta."
    if solution.spec.pool:
        counts = solution.responses.item_counts.sum(0)
        yield (
            f"Items have {counts.min():,} to {counts.max():,} responses, and their parameters are pooled: drawn "
            "towards the bank's by empirical Bayes. Under Pooling, sd is the true spread between items, and "
            "bank_weight the share of the median item's estimate that comes from the bank. Scores allow for the items' "
            "uncertainty. pool=False gives maximum likelihood."
        )
    if solution.spec.rotation and len(solution.table.factors) > 1:
        yield f"The factors are rotated by {solution.spec.rotation.name}, and the errors allow for that."
    if coding.unbounded.any() and not coding.unbounded.all():
        yield f"These have no bounds, and are used as they are: {listed(coding.index[coding.unbounded], 30)}."
    if solution.is_structural and coding.bounded.any():
        yield "Estimates for bounded variables are in logits."
    if solution.table.layout.has_levels and not solution.table.as_lavaan:
        yield "The unit of theta is its SD within clusters, beyond any covariates. a has both levels' residuals."
    elif solution.has_paths and not (solution.table.as_lavaan or solution.spec.growth):
        yield "Item parameters and scores are on the scale of theta's total variance; regressions are on lavaan's."


def design_phrases(solution: Solution) -> Iterator[str]:
    """How many clusters and strata there are, and by which columns."""
    persons, roles = solution.responses.design, solution.responses.persons.roles
    if solution.clusters and roles.cluster is not None:
        yield f"{len(solution.clusters):,} clusters by {roles.cluster}"
    if persons.stratum is not None:
        count = np.count_nonzero(persons.stratum_sizes())
        yield f"{count:,} {'stratum' if count == 1 else 'strata'} by {roles.strata}"


def left_out(responses: Responses) -> Iterator[str]:
    """How many rows are not in the likelihood, and why."""
    counts, moderators = responses.left_out, responses.persons.roles.moderators.columns
    for count, reason in (
        (counts.frequency, "a frequency of zero"),
        (counts.responses, "no responses"),
        (counts.group, "no group label"),
        (counts.predictor, "a missing covariate" + " or moderator" * bool(moderators)),
        (counts.weight, "a weight of zero"),
    ):
        if count:
            yield f"{count:,} {'row' if count == 1 else 'rows'} with {reason} {'is' if count == 1 else 'are'} left out."


def _data_notes(solution: Solution) -> Iterator[str]:
    responses, persons, coding = solution.responses, solution.responses.design, solution.responses.coding
    if responses.moments:
        yield "Fitted to moments of the logits."
        return
    if persons.roles.frequencies is not None:
        rows = responses.left_out.rows
        yield f"The table's {rows:,} rows are repeated by their frequencies. Counts include the copies."
    yield from left_out(responses)
    given = responses.item_counts.sum()
    if missing := responses.nobs * len(coding.items) - given:
        share = _percent(missing / (missing + given))
        yield f"Missing responses: {missing:,} ({share}). Full-information ML uses the rest."
    if count := responses.bound_counts.sum():
        step, share = _steps(responses, responses.bound_counts.sum(1) > 0), _percent(count / given)
        yield f"Responses on a bound: {count:,} ({share}; {step}). They are {TREATMENTS[coding.boundary]}."
    yield from _step_notes(solution)
    if solution.clusters:
        df = float(solution.clusters.overall.df)
        design = "the number of clusters" if persons.stratum is None else "the stratified design"
        yield f"Tests and intervals allow for {design}: t and F on up to {df:,.0f} degrees of freedom."


def _steps(responses: Responses, chosen: Array) -> str:
    steps = np.unique(np.array([coding.step for coding in responses.codings])[chosen])
    return f"step {steps[0]:.4g}" + (f" to {steps[-1]:.4g}" if len(steps) > 1 else "")


def _step_notes(solution: Solution) -> Iterator[str]:
    """What was made of the scale's resolution."""
    responses, coding = solution.responses, solution.responses.coding
    if coding.rounding:
        step = _steps(responses, (responses.item_counts > 0) & coding.bounded)
        yield f"Responses are rounded ({step}), so each stands for half a step to either side."
    for option, values, what in (
        ("step", coding.coarser_steps, "rounded to that step"),
        ("heap", coding.heaps, "given whatever theta is"),
    ):
        if values:
            names = ", ".join(f"{option}_{value:.10g}" for value in values)
            yield f"{names}: the share of an item's responses that were {what}."
    if solution.spec.style:
        yield (
            "A person's style is Normal(0, 1). One unit of it multiplies their logits by exp(kappa) and their residual "
            "SDs by exp(tau). Item parameters are those at a style of 0."
        )
    yield from irregular_items(solution)


def irregular_items(solution: Solution) -> Iterator[str]:
    """The items and groups that have a step or a curve of their own."""
    responses, coding = solution.responses, solution.responses.coding
    coarser = coding.coarser()
    for step in np.unique(coding.step[coarser]):
        yield f"A coarser step of {step:.4g} was found for {listed(coding.index[coarser & (coding.step == step)])}."
    for group, steps in coding.group_steps.items():
        own = (steps != coding.step) & (responses.item_counts[responses.persons.roles.groups.index(group)] > 0)
        for step in np.unique(steps[own]):
            yield f"Group {shown(group)} answered {listed(coding.index[own & (steps == step)])} in steps of {step:.4g}."
    if (ogives := solution.table.family.names == "ogive").any():
        yield f"To have correlated residuals, {listed(coding.index[ogives])} follow the normal ogive Phi(eta / 1.702)."


def _habit_notes(solution: Solution) -> Iterator[str]:
    """The ways of using the scale that the responses show, and the fit leaves out."""
    preset = solution.spec.preset
    is_text = preset.title in (SEM.title, GROWTH.title) and not solution.table.layout.has_levels
    where = "" if preset is CRM or is_text else " in ct.crm"
    for option, values, share in marked_habits(solution.responses):
        numbers = ", ".join(f"{value:.10g}" for value in values)
        what = f"pile up on {numbers}" if option == "heaps" else f"are rounded to steps of {numbers}"
        yield f"About {share:.0%} of the responses {what}, beyond the model. Try {option}=[{numbers}]{where}."
    if has_marked_style(solution):
        yield (
            "Some persons seem to answer more extremely or erratically than others, which distorts their scores' "
            f"errors. A missing factor can look like this too. Try style=True{where}."
        )


def _moderator_notes(solution: Solution) -> Iterator[str]:
    spec, moderators = solution.spec, solution.responses.persons.roles.moderators
    if not moderators.columns:
        return
    origin = moderators.table(np.zeros((len(moderators.terms), 1)))
    values = (f"{name} = {v[0]:.4g}" if v.dtype != object else f"{name} = {shown(v[0])}" for name, v in origin.items())
    yield f"Parameters are given where {' and '.join(values)}. Their slopes are per unit, or against that level."
    if spec.trends is not None:
        yield "Slopes of theta that have no error are held at a stricter model's estimates, so that the two are nested."
    if len(solution.table.blocks) == 1:
        yield f"The same for everyone: {_shared(spec)}."
        if not solution.table.one_scale:
            yield "No shared alpha and b link persons who differ in the moderators, so their scores cannot be compared."
        yield from _sharing_notes(solution)


def _shared(spec: Spec) -> str:
    if spec.preset.is_lavaan:
        shared = ", ".join(name for name, own in GROUP_EQUAL.items() if own in spec.equal) or "only what labels tie"
        return shared + f", except {listed(spec.partial)}" * bool(spec.partial)
    return (", ".join(spec.equal) or "nothing") + f", except as free= lists for {listed(spec.free)}" * bool(spec.free)


def _block_notes(solution: Solution) -> Iterator[str]:
    spec, table = solution.spec, solution.table
    if len(table.blocks) == 1:
        return
    kind = "classes" if spec.classes else "occasions" if table.join else "groups"
    if (timeline := solution.responses.persons.roles.timeline) and timeline.times is None:
        yield f"The occasions are in the order {listed(timeline.labels, 15)}. An ordered categorical sets another."
    if spec.classes and solution.responses.persons.group is not None:
        yield "A class has the same items in every group. Its proportion and its theta are each group's own."
    yield f"Shared by the {kind}: {_shared(spec)}. The reference is {shown(table.blocks[0])}."
    if not table.one_scale:
        linking = "loadings and intercepts" if spec.preset.is_lavaan else "alpha and b"
        yield f"No shared {linking} link the {kind}, so their means and scores cannot be compared."
    elif not spec.preset.is_lavaan:
        yield "std_diff is the difference from the reference's mean, over the pooled standard deviation of the two."
    if solution.starts:
        statuses = [start.status for start in solution.starts]
        reached, lower, short = map(statuses.count, ("best", "local", "short"))
        yield (
            f"The best log-likelihood was reached by {reached} of {len(statuses)} starts; {lower} ended lower, "
            f"{statuses.count('collapsed')} collapsed and {short} were not followed up."
            + (" Raise starts= to make sure that it is the highest." if reached < 2 else "")
        )
    if table.borrows[table.answered].any():
        thin = solution.responses.coding.index[(table.borrows & table.answered).any(0)]
        yield f"Where a group has under 5 responses to an item, it takes another group's parameters: {listed(thin)}."
    yield from _sharing_notes(solution)


def _sharing_notes(solution: Solution) -> Iterator[str]:
    spec = solution.spec
    if spec.pool and spec.equal and not spec.classes:
        yield "The sharing is untested. ct.dif(fit) tests it item by item."
    elif spec.equal and not spec.classes:
        yield _configural_note(solution)


def _configural_note(solution: Solution) -> str:
    try:
        test = configural_test(solution)
    except (DataError, ModelError) as error:
        return f"The sharing is untested, because the configural model cannot be fitted: {error}"
    if test is None:
        return "The sharing cannot be tested against the configural model."
    verdict = "The data does not reject the sharing."
    if test.pvalue < 0.05:
        search = "fit.score_test()" if solution.spec.preset.is_lavaan else "ct.dif(fit)"
        verdict = f"The data rejects the sharing, so do not read differences in theta off this model before {search}."
    pvalue = "p < 0.001" if test.pvalue < 0.001 else f"p = {test.pvalue:.3f}"
    scaled = "scaled " if solution.spec.se == "robust" else ""
    difference = f"{scaled}chi2 difference = {test.statistic:.2f} on {test.df} df"
    return f"Against the configural model: {difference}, {pvalue}. {verdict}"
