"""The fit: it holds a solution and delegates."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, Seed
from contirt.calibration import Calibration
from contirt.data.columns import as_numbers
from contirt.data.responses import Responses
from contirt.diagnostics import (
    dependence,
    distal,
    item_fit,
    modification,
    moments,
    person_fit,
    releases,
    reliability,
    residuals,
    two_levels,
)
from contirt.diagnostics.classification import Separation, require_mixture
from contirt.diagnostics.fit_measures import FitMeasures, fit_measures, information_criteria
from contirt.errors import (
    ModelError,
    require_choice,
    require_count,
    require_flag,
    require_level,
    seeded_apart,
    shown,
    warn,
)
from contirt.estimation.verdict import cautions
from contirt.inference.multiplicity import ADJUSTMENTS
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.output import export, sem_table
from contirt.output.decisions import Decisions, decide
from contirt.output.mean_differences import mean_differences
from contirt.output.moderation import moderation_table
from contirt.output.notes import model_title
from contirt.output.style import style_table
from contirt.output.summary import Summary, summarise
from contirt.output.tables import LabelledParameters, item_contributions
from contirt.scoring import scores, unit_tables
from contirt.scoring.equating import Conversion
from contirt.scoring.model import ScoringModel, require_factors
from contirt.scoring.new_data import by_person, chosen_responses, require_fitted
from contirt.scoring.scale_scores import scale_table
from contirt.scoring.uncertainty import added_errors

if TYPE_CHECKING:
    from contirt.output.plots import FitPlots


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, from `ct.crm`, `ct.sem` or another estimator. It is immutable and can be pickled."""

    _found: Solution  # whose persons may be in the partitions of a Dask frame

    def __getstate__(self) -> dict[str, Any]:
        return {"_found": self._found}

    @cached_property
    def solution(self) -> Solution:
        """What diagnostics and workflows build on. It is no part of the documented interface."""
        return self._found.in_memory

    def __repr__(self) -> str:
        size = f"{self._found.counted}, {len(self._found.table.items):,} items"
        return f"<{model_title(self._found)}: {size}, log-likelihood {self.llf:.2f}>"

    @cached_property
    def _quantities(self) -> Quantities:
        return Quantities(self._found)

    @cached_property
    def _labelled(self) -> LabelledParameters:
        return LabelledParameters.of(self._quantities)

    @cached_property
    def _measures(self) -> FitMeasures:
        return fit_measures(self._found)

    @cached_property
    def _model(self) -> ScoringModel:
        return ScoringModel.of(self._found)

    @cached_property
    def _contributions(self) -> dict[str, Array]:
        return item_contributions(self._quantities)

    def _responses(self, data: Any, what: str, covariates: bool, block: Hashable | None = None) -> Responses:
        self._require_factors(what)
        return chosen_responses(self._model, self._found.responses, data, what, covariates=covariates, block=block)

    def _by_person(
        self, table: Callable[..., pd.DataFrame], what: str, data: Any, covariates: bool, block: Hashable | None = None
    ) -> Any:
        """`table` of the model and of the fitted persons or new `data`. It is lazy if they are in partitions."""
        self._require_factors(what)
        table = partial(table, self._model)
        if data is not None:
            return by_person(table, self._model, data, covariates=covariates, block=block)
        require_fitted(self._found.responses, what, block)
        return self._found.responses.mapped(table)

    def _require_factors(self, what: str) -> None:
        require_factors(self._found.table.factors, what)

    # How it was fitted

    @property
    def engine(self) -> str:
        """`"semopy"` or `"native"`: the engine that was used."""
        return self._found.engine

    @property
    def boundary(self) -> str:
        """The treatment of responses on a bound that was used."""
        return self._found.responses.coding.boundary

    @property
    def rounding(self) -> bool:
        """Whether each response was taken as an interval of one step."""
        return self._found.responses.coding.rounding

    @property
    def pool(self) -> bool:
        """Whether the items' parameters were drawn towards their bank's."""
        return self._found.spec.pool

    @property
    def converged(self) -> bool:
        """Whether the estimates are at a maximum, as judged by the gradient and the information there."""
        return self._found.converged

    @property
    def nobs(self) -> int:
        """The number of persons in the likelihood."""
        return self._found.nobs

    @property
    def llf(self) -> float:
        """The log-likelihood of the logits, without the Jacobian, as in lavaan; with `rounding`, a log-probability."""
        return self._found.llf

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return information_criteria(self._found)["aic"]

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return information_criteria(self._found)["bic"]

    # Estimates

    @property
    def params(self) -> pd.Series:
        """The estimates, labelled `a[item]`, `b[item]` and `alpha[item]`, or `b[block, item]` with several blocks."""
        return pd.Series(self._labelled.values, self._labelled.labels, copy=True)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`."""
        return pd.Series(self._labelled.errors, self._labelled.labels, copy=True)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`; NaN where `bse` is, as for the `a` of a Heywood case."""
        return self._labelled.covariance()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald intervals of `params` at the level 1 - `alpha`, in columns 0 and 1 as in statsmodels."""
        if not isinstance(alpha, Real) or not 0 < alpha < 1:
            raise ModelError(f"alpha={shown(alpha)} is not between 0 and 1. Give 0.05 for a 95% interval.")
        return self._labelled.conf_int(float(alpha))

    def t_test(self, hypothesis: Any) -> Any:
        """Test linear hypotheses one by one, such as `"b[q1] - b[q2] = 0"`. Returns statsmodels' `ContrastResults`."""
        return self._labelled.test("t_test", hypothesis)

    def wald_test(self, hypothesis: Any, *, scalar: bool = True) -> Any:
        """Test linear hypotheses jointly, such as `"a[q1] = a[q2], a[q2] = a[q3]"`, by a χ², or with clusters an F."""
        return self._labelled.test("wald_test", hypothesis, scalar=scalar)

    def item_params(self) -> pd.DataFrame:
        """`a`, `b` and `alpha` with their standard errors, by item, or by (block, item) with several blocks.

        A Rasch fit has `b` alone, and an inflated one adds `gamma0` and `gamma1`. With several factors there is a row
        for each item and `factor`; an item on several has `mdisc` and `mdiff` in place of `b`.

        `n` counts the item's responses, and `share` is its part of all items' mean information about its factor.
        """
        self._require_factors("item_params()")
        items, (values, errors) = self._quantities.items, self._quantities.item_estimates
        return pd.DataFrame(items.by_column(values, se=errors) | self._contributions, index=items.index)

    def latent_params(self) -> pd.DataFrame:
        """The `mean` and `var` of θ, their standard errors, and the `proportion` of each block, the reference first."""
        self._require_factors("latent_params()")
        values, errors = self._quantities.latent_estimates
        return self._quantities.latent_frame(values, se=errors)

    def mean_differences(self, *, adjust: str = "holm", level: float = 0.95) -> pd.DataFrame:
        """The difference in θ's mean between every two groups or classes, which must be on one scale.

        Parameters
        ----------
        adjust
            The correction for testing many pairs, over all rows: `"holm"`, `"bonferroni"`, `"fdr_bh"`, `"fdr_by"` or
            `"none"`.
        level
            That of each interval. Intervals are not adjusted.

        Returns
        -------
        DataFrame
            By (`block`, `other`), with a column `factor` if there are several: the `difference` of the block's mean
            from the other's, with `se lower upper`; `effect_size`, which is that over the pair's pooled SD, with
            `effect_size_se effect_size_lower effect_size_upper`; and the difference's `pvalue` and `p_adjusted`.
        """
        self._require_factors("mean_differences()")
        require_choice("adjust", adjust, ADJUSTMENTS)
        require_level(level)
        return mean_differences(self._quantities, adjust, float(level))

    def style_params(self) -> pd.DataFrame:
        """`kappa` and `tau` of the response style, with the columns `est se`. With no style in the data they are zero.

        Each group has its own. A later one also has `stretch`, the log of how much further out it answers than the
        reference, and where `a` is shared `scatter`, the same for its residual SDs.
        """
        return style_table(self._quantities)

    def moderation(self) -> pd.DataFrame:
        """The slope of each moderated parameter, per unit of a moderator or against its first level: `est se z pvalue`.

        The index is (factor or item, parameter, term). The parameters are `mean`, `log_var`, `alpha`, `intercept` and
        `log_psi`, and in larger models `z_cor_<other>`, `slope_<predictor>`, `gamma0` and `gamma1`.
        """
        return moderation_table(self._quantities)

    def sem_params(self, *, standardized: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The linear model of the logits as lavaan lays it out: `lhs op rhs block est se z pvalue label lower upper`.

        Defined parameters come last, with `:=` for `op`. `level` is that of the intervals. `standardized=True` adds
        `std_lv`, `std_all`, `std_all_se`, `std_all_lower` and `std_all_upper`.
        """
        require_flag("standardized", standardized)
        require_level(level)
        return sem_table.sem_table(self._found, standardized, float(level))

    def loadings(self) -> pd.DataFrame:
        """The standardised loadings, as items × factors; by (block, item) with several blocks."""
        self._require_factors("loadings()")
        return sem_table.loadings(self._found)

    def r2(self) -> pd.Series:
        """The share of variance that the model explains, for each item and factor that it predicts."""
        return sem_table.r_squared(self._found)

    def implied(self) -> pd.DataFrame:
        """The covariances that the model implies for the logits and other variables, and a last column `mean`."""
        return sem_table.by_variable(self._found.jointly, moments.implied_moments(self._found.jointly))

    def residual_correlations(self) -> pd.DataFrame:
        """The correlations of the (underlying) logits and other variables, less those that the model implies."""
        return sem_table.by_variable(self.solution.jointly, moments.residual_correlations(self.solution.jointly))

    def fit_measures(self) -> pd.Series:
        """χ², CFI, TLI, RMSEA, SRMR and the information criteria under lavaan's names, with `_` for `.`."""
        return pd.Series(self._measures.values, dtype=float)

    def summary(self) -> Summary:
        """The main tables and notes, for a terminal or a notebook."""
        return summarise(self._quantities, lambda: self._measures, "_measures" in vars(self))

    # Persons

    @property
    def calibration(self) -> Calibration:
        """The model without the data: to score, equate, simulate and save."""
        self._require_factors("A calibration")
        return Calibration(self._model)

    def theta(
        self,
        data: Any = None,
        *,
        method: str = "eap",
        covariates: bool = False,
        block: Hashable | None = None,
        level: str | None = None,
    ) -> pd.DataFrame:
        """Score the fitted persons, or new `data`. The options and columns are those of `Calibration.theta`."""
        table = partial(scores.theta_table, method=method, covariates=covariates, level=level)
        return self._by_person(table, "theta()", data, covariates, block)

    def scale_scores(
        self,
        data: Any = None,
        *,
        items: Any = None,
        level: float = 0.95,
        covariates: bool = False,
        block: Hashable | None = None,
    ) -> pd.DataFrame:
        """The expected raw scores of the fitted persons, or of new `data`, as in `Calibration.scale_scores`."""
        require_level(level)
        table = partial(scale_table, items=items, level=level, covariates=covariates)
        return self._by_person(table, "scale_scores()", data, covariates, block)

    def classify(
        self,
        data: Any = None,
        *,
        cut: float,
        items: Any = None,
        factor: str | None = None,
        covariates: bool = False,
        block: Hashable | None = None,
    ) -> Decisions:
        """Decide who is above a cut, with the accuracy and consistency of those decisions.

        Parameters
        ----------
        data, covariates, block
            As in `theta`.
        cut
            A value of θ, or with `items` of their `scale_scores`.
        factor
            The factor of a cut on θ, if there are several.
        """
        responses = self._responses(data, "classify()", covariates, block)
        found = decide(self._model, responses, cut, items, factor, covariates)
        if data is None and self.solution.responses.repeats:  # these two shares are of persons, not of rows
            everyone = decide(self._model, self.solution.responses, cut, items, factor, covariates)
            return replace(found, accuracy=everyone.accuracy, consistency=everyone.consistency)
        return found

    def equate(self, scores: Any = None, *, source: Any, target: Any, block: Hashable | None = None) -> pd.DataFrame:
        """As `Calibration.equate`, with standard errors: `equated` and `se`, indexed by the score on `source`."""
        self._require_factors("equate()")
        conversion = Conversion.of(self._model, source, target, block)
        table = conversion.table(None if scores is None else np.atleast_1d(as_numbers(scores, "scores")))
        return table.to_frame("equated").assign(se=conversion.errors(self._found, table.index.to_numpy()))

    def plausible_values(
        self, data: Any = None, *, draws: int = 5, covariates: bool = False, random_state: Seed = None
    ) -> pd.DataFrame:
        """Draws from each person's posterior of θ, in the columns `theta_1`, `theta_2` and so on.

        Pass `covariates=True` if the draws will be related to the model's covariates.
        """
        require_count("draws", draws)
        responses = self._responses(data, "plausible_values()", covariates)
        return scores.plausible_table(self._model, responses, draws, seeded_apart(random_state), covariates)

    # Occasions and levels

    def change(
        self,
        data: Any = None,
        *,
        source: Hashable,
        target: Hashable,
        factor: str | None = None,
        covariates: bool = False,
    ) -> pd.DataFrame:
        """As `Calibration.change`, for the fitted persons or new `data`. Its errors allow for the estimates' too."""
        responses = self._responses(data, "change()", covariates)
        table = partial(
            unit_tables.change_table,
            responses=responses,
            source=source,
            target=target,
            factor=factor,
            covariates=covariates,
        )
        found = table(self._model)
        more = added_errors(self.solution, lambda model: table(model)["change"].to_numpy())
        return unit_tables.tested_changes(
            found["change"].to_numpy(), np.hypot(found["change_se"].to_numpy(), more), found.index
        )

    def trajectories(self, data: Any = None, *, covariates: bool = False) -> pd.DataFrame:
        """As `Calibration.trajectories`, for the fitted persons or new `data`."""
        table = partial(unit_tables.trajectory_table, covariates=covariates)
        return self._by_person(table, "trajectories()", data, covariates)

    def icc(self, *, level: float | None = None) -> pd.Series | pd.DataFrame:
        """The share of variance that lies between clusters, for θ and for each item's logit.

        With a `level`, such as 0.95, it is a table: `icc se lower upper`.
        """
        require_level(0.95 if level is None else level)
        table = two_levels.icc_table(self._quantities, level or 0.95)
        return table["icc"] if level is None else table

    # Mixtures

    def class_probabilities(self, data: Any = None, *, covariates: bool = True) -> pd.DataFrame:
        """The probability of each class for the fitted persons, or new `data`, given responses and any covariates."""
        require_mixture(self._found, "class_probabilities()")
        table = partial(scores.class_table, covariates=covariates)
        return self._by_person(table, "class_probabilities()", data, covariates)

    @property
    def starts(self) -> pd.DataFrame:
        """Every start of a mixture, best first: its `kind`, `llf`, `status` and `smallest_class`."""
        require_mixture(self._found, "starts")
        table = pd.DataFrame(map(asdict, self._found.starts), columns=["kind", "llf", "status", "smallest_class"])
        table = table.set_axis(pd.RangeIndex(1, len(table) + 1, name="start"))
        return table.iloc[np.lexsort((-table["llf"], table["status"] == "collapsed"))]

    @property
    def entropy(self) -> float:
        """How sharply a mixture separates its classes, from 0 to 1."""
        return Separation.of(self._found, "entropy").entropy

    def classification_table(self) -> pd.DataFrame:
        """For the persons assigned to each class, their mean probability of every class, and their number `n`."""
        return Separation.of(self._found, "classification_table()").table()

    def distal(self, outcome: Any) -> distal.Distal:
        """The class means of an outside variable, corrected for misclassification (BCH), with a test of equality."""
        return distal.distal(self.solution, outcome)

    # Diagnostics

    def predict(self, data: Any = None) -> pd.DataFrame:
        """The expected raw score on every item, answered or not, at each person's EAP θ."""
        return self._by_person(residuals.predict, "predict()", data, True)

    def residuals(self, kind: str = "standardized") -> pd.DataFrame:
        """A residual per response: `"standardized"` at the EAP θ, `"leave_one_out"` (standard normal), or `"raw"`."""
        return residuals.residuals(self._model, self._responses(None, "residuals()", True), kind)

    def outliers(self, threshold: float = 4.0) -> pd.DataFrame:
        """The responses whose leave-one-out residual exceeds `threshold`, with the rest of that person's row."""
        return residuals.outliers(self._model, self._responses(None, "outliers()", True), threshold)

    def person_fit(self) -> pd.DataFrame:
        """How well each person's responses agree with each other: `statistic` and `pvalue`."""
        return person_fit.person_fit(self._model, self._responses(None, "person_fit()", True))

    def item_fit(self) -> pd.DataFrame:
        """A test of each item for a curved or fanning relation to θ, with descriptions of its residuals."""
        return item_fit.item_fit(self.solution)

    def item_bands(self, bands: int = 5) -> pd.DataFrame:
        """Each item's observed and expected mean raw score in bands of θ."""
        self._require_factors("item_bands()")
        return item_fit.item_bands(self.solution, bands)

    def local_dependence(self) -> pd.DataFrame:
        """Each pair's residual correlation `r`, beside the value that the model implies, with a test."""
        self._require_factors("local_dependence()")
        return dependence.local_dependence(self.solution)

    def reliability(self) -> pd.Series | pd.DataFrame:
        """The `marginal` and `empirical` reliability of the EAP scores, and the indicators' `omega` and `ave`.

        It is by block and factor if there are several, and by level if there are two.
        """
        self._require_factors("reliability()")
        return reliability.reliability(self._found)

    def modindices(self) -> pd.DataFrame:
        """Of each parameter left out: the index `mi`, expected change `epc`, and a `pvalue` by the fit's errors."""
        return modification.modindices(self.solution)

    def score_test(self) -> pd.DataFrame:
        """A test by the fit's errors for releasing each equality `lhs == rhs`: `statistic df pvalue`, and `epc`."""
        return releases.score_test(self.solution)

    # Handing on

    @property
    def plot(self) -> FitPlots:
        """Plots, as `fit.plot.<name>(ax=None)`."""
        from contirt.output.plots import FitPlots

        return FitPlots(self.solution)

    def report(
        self, path: str | os.PathLike[str], *, title: str | None = None, include: Any = (), persons: bool = False
    ) -> None:
        """Write one self-contained HTML page for a reader who knows no Python: findings, tables, figures and methods.

        Parameters
        ----------
        title
            The page's heading; by default the kind of model.
        include
            Results on this fit's data, each of which gets a finding and a section: those of `ct.invariance`, `ct.dif`,
            `ct.select_classes`, `ct.cross_validate` and this fit's `change()`.
        persons
            Whether to list, by their labels, the persons who fit worst and those who changed most. Otherwise the page
            identifies no person.
        """
        from contirt.output.report import write_report

        write_report(self._quantities, lambda: self._measures, path, title=title, include=include, persons=persons)

    def to_semopy(self, block: Hashable | None = None) -> Any:
        """A fitted `semopy.Model` of the logits, for one group or class if there are several."""
        return export.to_semopy(self.solution, block)

    def syntax(self, dialect: str | None = None) -> str:
        """The fitted model as text for a colleague: `"semopy"`, or `"lavaan"`, the default for a structural model."""
        return export.syntax(self._found, dialect)


def announced(solution: Solution) -> Fit:
    """The fit of a solution, after giving the warnings that it deserves."""
    for caution in cautions(solution):
        warn(caution)
    return Fit(solution)
