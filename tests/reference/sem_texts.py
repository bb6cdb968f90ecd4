"""Models in lavaan's syntax, with their options. Run as a script, it writes them to the file given, for sem.R."""

import json
import re
import sys
import zlib
from functools import cache
from pathlib import Path

import pandas as pd

import contirt as ct


def case(model, data="survey", extras="", fitter="sem", **options):
    """`extras` names what is compared besides the parameters and fit measures. `options` are contirt's."""
    return {"model": model, "data": f"sem_{data}", "extras": extras.split(), "fitter": fitter, "options": options}


def growth(model, data="panel", extras="", **options):
    return case(model, data, extras, "growth", **options)


def by_sex(model, equal="", data="survey", extras="", **options):
    return case(model, data, extras, group="sex", **({"group_equal": equal.split()} if equal else {}), **options)


def by_site(model, equal="", data="survey", extras="", **options):
    return case(model, data, extras, group="site", **({"group_equal": equal.split()} if equal else {}), **options)


def each(template, values):
    """A line for each value, which is {t}. The one before is {s}."""
    return "".join(template.format(t=t, s=t - 1) + "\n" for t in values)


A, B, C = "A =~ a1 + a2 + a3 + a4\n", "B =~ b1 + b2 + b3 + b4\n", "C =~ c1 + c2 + c3 + c4\n"
TWO = "A =~ a1 + a2 + a3\nB =~ b1 + b2 + b3\n"
THREE = TWO + "C =~ c1 + c2 + c3\n"
GENERAL = "G =~ a1 + a2 + a3 + a4 + b1 + b2 + b3 + b4 + c1 + c2 + c3 + c4\n"
MEDIATION = "m1 ~ a*x\ny ~ b*m1 + c*x\nindirect := a*b\ntotal := c + a*b\n"
LATENT_MEDIATION = THREE + "B ~ a*A\nC ~ b*B + c*A\nab := a*b\nshare := ab/(ab + c)\n"
MIXED = TWO + "B ~ A + x\nA ~ x\ny ~ B\nv ~ B\na2 ~~ b2\n"
LABELLED = "A =~ a1 + k*a2 + l*a3 + m*a4\n"
LINEAR = "i =~ 1*y1 + 1*y2 + 1*y3 + 1*y4 + 1*y5\ns =~ 0*y1 + 1*y2 + 2*y3 + 3*y4 + 4*y5\n"
OCCASIONS = each("O{t} =~ p{t} + q{t} + r{t}", (1, 2, 3))
INVARIANT = each("O{t} =~ p{t} + lq*q{t} + lr*r{t}\np{t} ~ 0*1\nq{t} ~ iq*1\nr{t} ~ ir*1", (1, 2, 3))
STABLE = "p1 ~~ p2 + p3\np2 ~~ p3\nq1 ~~ q2 + q3\nq2 ~~ q3\nr1 ~~ r2 + r3\nr2 ~~ r3\n"
WITHIN = "RX =~ 1*x1 + 1*x2 + 1*x3 + 1*x4\nRY =~ 1*y1 + 1*y2 + 1*y3 + 1*y4\n" + each(
    "wx{t} =~ 1*x{t}\nwy{t} =~ 1*y{t}\nwx{t} ~~ wy{t}\nx{t} ~~ 0*x{t}\ny{t} ~~ 0*y{t}", (1, 2, 3, 4)
)
RI_CLPM = WITHIN + "RX + RY ~~ 0*wx1 + 0*wy1\n"
ALL = "r2 moments reliability modindices theta"
STANDARD = {"se": "standard"}

PATHS = {
    "regression": case("y ~ x + w + z", extras="r2 moments"),
    "regression_random_x": case("y ~ x + w + z", fixed_x=False),
    "two_outcomes": case("y + v ~ x + w", extras="r2"),
    "outcomes_with_own_predictors": case("y ~ x\nv ~ w\nm1 ~ z", extras="modindices", **STANDARD),
    "covariances_only": case("y ~~ v + m1\nv ~~ m1"),
    "means_only": case("y ~ my*1\nv ~ mv*1\ngap := my - mv"),
    "mediation": case(MEDIATION, extras="r2"),
    "serial": case("m1 ~ a*x\nm2 ~ d*m1\ny ~ b*m2 + x\nadb := a*d*b", extras="r2 moments modindices", **STANDARD),
    "parallel": case("m1 ~ a*x\nm2 ~ d*x\ny ~ b*m1 + e*m2 + x\ncontrast := a*b - d*e", extras="modindices"),
    "parallel_covarying": case("m1 + m2 ~ x + w\ny ~ m1 + m2\nm1 ~~ m2"),
    "moderated_first_stage": case("m1 ~ a*x + w + k*x:w\ny ~ b*m1 + x\nindex := k*b\nlow := (a - k)*b"),
    "moderated_second_stage": case("m1 ~ a*x\ny ~ b*m1 + w + k*m1:w\nindex := a*k"),
    "product_random_x": case("y ~ x + z + x:z", fixed_x=False),
    "square": case("m1 ~ x + x:x"),
    "predictors_covary": case("y ~ x + w + z\nx ~~ w"),
    "predictor_variance": case("y ~ x + w\nx ~~ vx*x\nsd := sqrt(vx)"),
    "predictor_mean": case("y ~ b*x + w\nx ~ mx*1\ny ~ i*1\nat_mean := i + b*mx"),
    "bystander": case("y ~ x\ny ~~ v"),
    "zero_path": case("m1 ~ x\ny ~ m1 + 0*x + 0*z", extras="modindices"),
    "no_intercept": case("y ~ 0*1 + x + m1"),
    "intercept_in_line": case("y ~ 1 + x + m1"),
    "feedback": case("m1 ~ m2 + x\nm2 ~ m1 + w + z\nm1 ~~ m2", extras="r2 moments"),
    "feedback_of_three": case("m1 ~ x + y\nm2 ~ m1 + w\ny ~ m2 + b1"),
    "instrument": case("m1 ~ x + w\ny ~ m1\ny ~~ m1"),
}

FACTORS = {
    "one_factor": case(A, extras=ALL, **STANDARD),
    "three_factors": case(A + B + C, extras=ALL),
    "std_lv": case(THREE, std_lv=True, extras="reliability theta"),
    "orthogonal": case(THREE + "A ~~ B", orthogonal=True),
    "orthogonal_outcomes": case(THREE + "B + C ~ A\ny + v ~ A", orthogonal=True),
    "cross_loading": case(TWO + "A =~ b3\na2 ~~ b2", extras="r2 moments modindices theta"),
    "correlated_residuals": case(A + B + "a2 ~~ b2 + a4", extras="reliability"),
    "second_marker": case("A =~ NA*a1 + 1*a2 + a3 + a4"),
    "unit_variance": case("A =~ NA*a1 + a2 + a3 + a4\nA ~~ 1*A"),
    "std_lv_freed": case("A =~ 1*a1 + a2 + a3\nB =~ b1 + b2 + b3\nA ~~ NA*A", std_lv=True),
    "std_lv_labelled_variance": case(TWO + "A ~~ va*A", std_lv=True),
    "effects_coding": case(
        "A =~ NA*a1 + k*a1 + l*a2 + m*a3\na1 ~ i*1\na2 ~ j*1\na3 ~ h*1\nA ~ NA*1\nk == 3 - l - m\ni + j + h == 0"
    ),
    "latent_mean": case(A + "a1 ~ 0*1\nA ~ 1"),
    "higher_order": case(THREE + "G =~ A + B + C", extras="r2 moments modindices theta"),
    "higher_order_std_lv": case(THREE + "G =~ A + B + C\ny ~ G", std_lv=True),
    "higher_order_mixed": case(TWO + "G =~ A + B + y + c1\nG ~ x"),
    "bifactor": case(A + B + C + GENERAL, orthogonal=True, std_lv=True, extras="r2 theta"),
    "bifactor_s_minus_1": case(B + C + GENERAL + "G ~~ 0*B + 0*C"),
    "latent_mediation": case(LATENT_MEDIATION, extras=ALL, **STANDARD),
    "latent_mediation_std_lv": case(LATENT_MEDIATION, std_lv=True),
    "latent_outcomes": case(THREE + "B + C ~ A"),
    "latent_feedback": case(TWO + "m1 ~ A + x\nA ~ m1 + z\nB ~ A", extras="r2"),
    "mimic": case(A + "A ~ x + z\na3 ~ sex", extras="r2 moments modindices"),
    "factor_beside_covariate": case(A + "y ~ A + x", extras="moments modindices"),
    "factor_beside_random_x": case(A + "y ~ A + x + w", fixed_x=False),
    "factor_covaries_with_predictor": case(A + "y ~ A + x + w\nA ~~ x"),
    "factor_covaries_with_observed": case(TWO + "A ~~ y\ny ~~ B", extras="moments theta"),
    "factor_covaries_with_residual": case(TWO + "A ~~ b2"),
    "observed_mediator": case(TWO + "m1 ~ A\nB ~ m1", extras="r2 modindices posterior"),
    "observed_and_latent_outcomes": case(TWO + "B ~ A\ny ~ A\nv ~ A", extras="r2"),
    "indicator_predicts": case(A + "y ~ A + a2", extras="r2 moments modindices"),
    "indicator_predicts_factor": case(TWO + "B ~ A + a2"),
    "indicator_predicts_indicator": case(A + "a3 ~ a2"),
    "indicator_and_outcome": case(A + "a2 ~ x\ny ~ x + A"),
    "indicator_regressed_on_factor": case(TWO + "b2 ~ A"),
    "single_indicator": case(A + "Y =~ y\nY ~ A", extras="r2 theta"),
    "single_indicator_std_lv": case(A + "Y =~ y\nM =~ m1\nY ~ A + M", std_lv=True),
    "single_indicator_known_error": case(A + "Y =~ 1*y\ny ~~ 0.4*y\nA ~ Y"),
    "single_indicator_named_variance": case(A + "Y =~ y\ny ~~ y\nY ~~ 1*Y"),
    "single_higher_order": case(A + "G =~ A\ny ~ G"),
    "two_indicators": case("A =~ l*a1 + l*a2\nB =~ b1 + b3"),
    "phantom": case("P =~ 0\nP ~~ 1*P\ny ~ l*start(0.5)*P + x\nv ~ l*start(0.5)*P + x\ny ~~ 0*v"),
    "phantom_path": case("P =~ 0\nP ~~ 0*P\nP ~ x\ny ~ 2*P + w\ny ~~ y"),
    "formative": case("F =~ y + v\nF ~ m1 + m2 + x\nF ~~ 0*F"),
}

TIME = {
    "cross_lagged": case(each("x{t} + y{t} ~ x{s} + y{s}", (2, 3)) + "x2 ~~ y2", "panel", "modindices"),
    "ri_clpm": case(RI_CLPM + each("wx{t} + wy{t} ~ wx{s} + wy{s}", (2, 3, 4)), "lags", "r2 moments theta"),
    "ri_clpm_stationary": case(
        RI_CLPM + each("wx{t} ~ a*wx{s} + b*wy{s}\nwy{t} ~ c*wx{s} + d*wy{s}", (2, 3, 4)), "lags_gaps"
    ),
    "change_score": case("y2 ~ 1*y1\nd =~ 1*y2\ny2 ~ 0*1\ny2 ~~ 0*y2\nd ~ 1\ny1 ~ 1\nd ~~ y1", "panel"),
    "change_score_regressed": case("y2 ~ 1*y1\nd =~ 1*y2\ny2 ~ 0*1\ny2 ~~ 0*y2\nd ~ 1 + y1 + age", "panel"),
    "dual_change": case(
        each("l{t} =~ 1*y{t}\ny{t} ~~ e*y{t}\ny{t} ~ 0*1", range(1, 6))
        + each("l{t} ~ 1*l{s}\nd{t} =~ 1*l{t}\nd{t} ~ b*l{s}\nl{t} ~~ 0*l{t}\nd{t} ~~ 0*d{t}", range(2, 6))
        + "g =~ 1*d2 + 1*d3 + 1*d4 + 1*d5\ng + l1 ~ 1\ng ~~ l1",
        "panel",
        "moments",
    ),
    "simplex": case(
        each("l{t} =~ y{t}\ny{t} ~~ e*y{t}", range(1, 6)) + each("l{t} ~ l{s}", range(2, 6)), "panel", "r2"
    ),
    "longitudinal_invariance": case(INVARIANT + STABLE + "O1 + O2 + O3 ~ 1", "states", "score_test", **STANDARD),
    "state_trait": case(OCCASIONS + STABLE + "T =~ 1*O1 + 1*O2 + 1*O3", "states", "r2"),
    "mtmm": case(OCCASIONS + "Q =~ q1 + q2 + q3\nR =~ r1 + r2 + r3\nO1 + O2 + O3 ~~ 0*Q + 0*R", "states", "modindices"),
    "growth": growth(LINEAR, extras="r2 moments modindices theta", **STANDARD),
    "growth_by_sem": case(LINEAR + "y1 + y2 + y3 + y4 + y5 ~ 0*1\ni + s ~ 1", "panel"),
    "growth_quadratic": growth(LINEAR + "q =~ 0*y1 + 1*y2 + 4*y3 + 9*y4 + 16*y5", "panel_gaps"),
    "growth_basis": growth("i =~ 1*y1 + 1*y2 + 1*y3 + 1*y4\ns =~ 0*y1 + y2 + y3 + 1*y4"),
    "growth_centred": growth("i =~ 1*y1 + 1*y2 + 1*y3 + 1*y4\ns =~ -1.5*y1 + -0.5*y2 + .5*y3 + 1.5*y4"),
    "growth_fixed_slope": growth(LINEAR + "s ~~ 0*s + 0*i"),
    "growth_equal_residuals": growth(LINEAR + each("y{t} ~~ e*y{t}", range(1, 6)), extras="score_test", **STANDARD),
    "growth_covariates": growth(LINEAR + "i + s ~ age\n" + each("y{t} ~ x{t}", range(1, 6)), extras="r2"),
    "growth_random_x": growth(LINEAR + "i + s ~ age + x2", "panel_gaps", fixed_x=False),
    "growth_slope_on_level": growth(LINEAR + "s ~ i", extras="theta"),
    "growth_outcome": growth(LINEAR + "x5 ~ i + s"),
    "growth_mediator": growth(LINEAR + "x1 ~ age + 1\ns ~ x1 + i"),
    "growth_parallel": growth(LINEAR + LINEAR.replace("y", "x").replace("i", "j").replace("s", "t") + "s ~ j\nt ~ i"),
    "growth_lagged": growth(LINEAR + each("y{t} ~ r*y{s}", range(2, 6))),
    "growth_second_order": growth(
        INVARIANT + STABLE + "i =~ 1*O1 + 1*O2 + 1*O3\ns =~ 0*O1 + 1*O2 + 2*O3\nO1 + O2 + O3 ~ 0*1", "states"
    ),
    "growth_groups": growth(LINEAR + "s ~ c(m1, m2)*1\neffect := m2 - m1", "panel_gaps", group="arm"),
    "growth_equal_means": growth(LINEAR + "i + s ~ age", group="arm", group_equal=["means", "residuals"]),
    "growth_equal_intercepts": growth(LINEAR, group="arm", group_equal=["loadings", "intercepts"]),
    "growth_std_lv": growth(LINEAR, std_lv=True, orthogonal=True),
}

MODIFIERS = {
    "start": case("A =~ a1 + start(0.8)*a2 + start(1.2)*a3 + a4\nA ~~ start(2)*A"),
    "start_on_marker": case("A =~ start(0.7)*a1 + a2 + a3 + a4"),
    "question_mark": case("A =~ a1 + 0.8?a2 + (1.2)?a3 + a4"),
    "label_call": case('A =~ a1 + label("k")*a2 + label("k")*a3 + "m"*a4\nd := k - m'),
    "equal_call": case('A =~ a1 + a2 + equal("A=~a2")*a3 + a4'),
    "equal_path": case('y ~ x + equal("y~x")*w\nv ~ x\nv ~~ equal("y~~y")*v'),
    "equal_to_marker": case('A =~ a1 + equal("A=~a1")*a2 + a3 + a4'),
    "label_on_marker": case("A =~ l*a1 + l*a2 + a3 + a4"),
    "label_on_marker_std_lv": case("A =~ l*a1 + l*a2 + l*a3 + a4", std_lv=True, extras="score_test", **STANDARD),
    "label_across_kinds": case(A + "y ~ k*A\na2 ~~ k*a2"),
    "several_modifiers": case("A =~ NA*a1 + k*a1 + start(0.9)*a1 + a2 + 1*a3 + m*a3 + a4\nr := 1/k"),
    "chained_modifiers": case("A =~ a1 + k*start(0.5)*a2 + 0.9*m*a3 + a4\nr := 2*k"),
    "fractions": case("A =~ a1 + (3/4)*a2 + 1e0*a3 + sqrt(0.5)*a4"),
    "fixed_covariance": case(TWO + "A ~~ 0.4*B\na2 ~~ -0.05*b3\na1 ~ 3*1"),
    "lower_slack": case("A =~ a1 + lower(0)*a2 + upper(5)*a3 + a4"),
    "lower_binding": case("A =~ a1 + lower(1.1)*a2 + a3 + a4"),
    "upper_binding": case("y ~ upper(0.2)*m1 + x"),
    "equality": case(LABELLED + "k == m", extras="score_test", **STANDARD),
    "equality_to_number": case(LABELLED + "k == 0.8"),
    "linear_equalities": case(LABELLED + "k + m == 2*l - 0.5\nk == 1.1*m", extras="score_test", **STANDARD),
    "nonlinear_equality": case(LABELLED + "m == k^2", extras="score_test", **STANDARD),
    "equality_of_defined": case(MEDIATION + "indirect == c"),
    "inequality_slack": case(LABELLED + "k > 0\nm < l"),
    "inequality_binding": case(LABELLED + "m > l"),
    "inequality_nonlinear": case(MEDIATION + "a*b < 0.3"),
    "definitions": case(LABELLED + "e := exp(k) - log(l)\nf := -k^2 + abs(m - l)/2\ng := sqrt(e)*pnorm(f)"),
    "defined_correlation": case(TWO + "A ~~ va*A + cab*B\nB ~~ vb*B\nr := cab/sqrt(va*vb)"),
    "semicolons": case("A=~a1+a2+a3;B=~b1+b2+b3;;B~A;"),
    "line_breaks": case("\n  A =~ a1 +\n\n a2\n   + a3\n\tB =~\n b1 + b2 + 0.8*\n b3\nB ~ A"),
    "comments": case("# A =~ c1\nA =~ a1 + a2 + # the rest; y ~ x\n a3 ! and a4\n! B =~ b1\ny ~ A # it's ~~ all"),
    "split_factor": case("A =~ a2\nB =~ b1 + b2\nA =~ a1 + a3\nB =~ b3"),
    "spaced_operators": case("A = ~ a1 + a2 + a3 + a4\na2 ~ ~ a4"),
}

EQUAL = [
    "loadings",
    "intercepts",
    "means",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
    "regressions",
]
STRUCTURE = THREE + "C ~ A + B\ny ~ C + x\na2 ~~ b2\n"
BLOCKS = "group: {}\nA =~ a1 + l*a2 + a3 + a4\na2 ~~ a4\ngroup: {}\nA =~ a1 + l*a2 + a3 + a4\n"

GROUPS = {
    "configural": by_sex(TWO, extras=ALL),
    **{f"equal_{name}": by_sex(STRUCTURE, name) for name in EQUAL},
    "equal_everything": by_sex(MIXED, " ".join(EQUAL)),
    "metric_std_lv": by_sex(TWO, "loadings", std_lv=True),
    "scalar": by_sex(TWO, "loadings intercepts", extras=f"{ALL} score_test", **STANDARD),
    "scalar_std_lv": by_sex(TWO + "B ~ A", "loadings intercepts", std_lv=True),
    "scalar_equal_means": by_sex(TWO, "loadings intercepts means"),
    "equal_variances_std_lv": by_sex(TWO, "loadings lv.variances", std_lv=True),
    "scalar_outcomes": by_sex(MIXED, "loadings intercepts"),
    "scalar_random_x": by_sex(A + "A ~ x + w", "loadings intercepts residuals residual.covariances", fixed_x=False),
    "scalar_higher_order": by_sex(THREE + "G =~ A + B + C\nG ~ 0*1", "loadings intercepts"),
    "scalar_single_indicator": by_sex(A + "Y =~ y", "loadings intercepts residuals"),
    "scalar_stated_mean": by_sex(A + "A ~ 1\na1 ~ 0*1", "loadings intercepts"),
    "scalar_stated_variance": by_sex("A =~ NA*a1 + a2 + a3 + a4\nA ~~ 1*A", "loadings intercepts"),
    "equal_with_indicator_predicting": by_sex(A + "y ~ A + a2", "loadings intercepts residuals"),
    "equal_with_mixed_covariance": by_sex(TWO + "A ~~ y\nB ~~ y", "lv.covariances"),
    "equal_residual_mixed_covariance": by_sex(A + "A ~~ y\na2 ~~ a4", "residual.covariances"),
    "equal_paths": by_sex("m1 ~ x\ny + v ~ m1", "regressions intercepts residuals", extras="score_test", **STANDARD),
    "equal_with_labels": by_sex("A =~ a1 + c(k, l)*a2 + m*a3 + a4", "loadings"),
    "equal_with_na": by_sex("A =~ a1 + c(NA, NA)*a2 + c(0.9, NA)*a3 + a4", "loadings"),
    "partial": by_sex(A, "loadings intercepts", group_partial=["A =~ a2", "a3~1"]),
    "partial_paths": by_sex(MIXED, "regressions residual.covariances", group_partial=["B~x", "a2~~b2"]),
    "partial_marker_std_lv": by_sex(A, "loadings", group_partial=["A=~a1"], std_lv=True),
    "three_groups_strict": by_site(TWO, "loadings intercepts residuals", extras="r2 score_test", **STANDARD),
    "three_groups_vectors": by_site("A =~ a1 + c(k, k, l)*a2 + c(1, NA, 0.9)*a3 + a4\nd := k - l"),
    "vector_means": by_sex(A + each("a{t} ~ c(i{t}, i{t})*1", range(1, 5)) + "A ~ c(0, NA)*1"),
    "vector_marker": by_sex("A =~ c(1, NA)*a1 + c(l, l)*a2 + a3 + a4"),
    "vector_starts": by_sex('A =~ a1 + start(c(0.5, 0.9))*a2 + c("k", "k")*a3 + label(c("m", "n"))*a4'),
    "vector_zero": by_sex(TWO + "a2 ~~ c(0, NA)*b2\nA ~~ c(NA, 0)*B"),
    "one_label_in_groups": by_sex(MEDIATION),
    "equal_call_in_groups": by_sex('A =~ a1 + a2 + equal(c("", "A=~a3"))*a3 + a4'),
    "moderation_by_group": by_sex("m1 ~ c(a, d)*x\ny ~ c(b, e)*m1\ngap := a*b - d*e\na == d", extras="moments"),
    "blocks": by_sex(BLOCKS.format(1, 2)),
    "blocks_reversed": by_sex(BLOCKS.format(2, 1)),
    "blocks_by_label": growth(f"group: drug\n{LINEAR}y1 ~~ y2\ngroup: wait\n{LINEAR}", group="arm"),
    "blocks_numbered": by_site("group: 1\ny ~ b*x + w\ngroup: 2\ny ~ b*x + 0*w\ngroup: 3\ny ~ x + w"),
    "blocks_with_equal": by_sex(f"group: 1\n{A}a2 ~~ a4\ngroup: 2\n{A}", "loadings intercepts"),
    "blocks_with_std_lv": by_sex(f"group: 1\n{A}a2 ~~ a4\ngroup: 2\n{A}", "loadings", std_lv=True),
    "blocks_with_other_roles": by_sex("group: 1\ny ~ m1\nm1 ~ x\ngroup: 2\ny ~ x\nm1 ~ x"),
}

DESIGNS = {
    "gaps": case(LATENT_MEDIATION, "survey_gaps", "r2 moments theta"),
    "gaps_standard": case(TWO + "y ~ A + B", "survey_gaps", "modindices", **STANDARD),
    "gaps_paths": case("m1 ~ x\nm2 ~ m1\ny ~ m2 + x", "survey_gaps", "moments"),
    "gaps_in_fixed_x": case(A + "A ~ x + w", "survey_gaps"),
    "gaps_in_random_x": case(A + "A ~ x + w", "survey_gaps", fixed_x=False),
    "gaps_in_covarying_x": case(A + "A ~ x + w\nx ~~ w", "survey_gaps"),
    "gaps_in_only_outcome": case("y ~ x + z", "survey_gaps"),
    "gaps_product": case("y ~ m1 + w + m1:w\nv ~ y", "survey_gaps"),
    "gaps_indicator_predicts": case(A + "Y =~ y\nY ~ A + a2", "survey_gaps"),
    "gaps_groups": by_sex(MIXED, "loadings intercepts", "survey_gaps"),
    "weights": case(MIXED, weights="weight", extras="r2 moments"),
    "weights_groups": by_site(A, "loadings", weights="weight"),
    "weights_gaps": case(A + "y ~ A", "survey_gaps", weights="weight"),
    "clusters": case(MIXED, cluster="school"),
    "clusters_paths": case("m1 ~ a*x\ny ~ b*m1\nab := a*b", cluster="school", weights="weight"),
    "clusters_groups": by_sex(A, "loadings", cluster="room"),
    "units_factors": case(TWO + "B ~ A", "survey_units", "r2"),
    "units_paths": case(MEDIATION, "survey_units"),
    "units_std_lv": case(TWO + "y ~ A + B + x", "survey_units", std_lv=True, **STANDARD),
}

CASES = PATHS | FACTORS | TIME | MODIFIERS | GROUPS | DESIGNS


def exploration(factors, rotation, data="traits", **options):
    items = [f"i{j + 1}" for j in range(4 * factors)]
    return {"data": f"sem_{data}", "options": {"factors": factors, "rotation": rotation, "items": items, **options}}


ROTATIONS = ["geomin", "oblimin", "varimax"]
EXPLORATIONS = {
    **{f"{name}_{k}": exploration(k, name, **(STANDARD if k == 3 else {})) for name in ROTATIONS for k in (2, 3, 4)},
    **{f"{name}_gaps": exploration(k, name, "traits_gaps") for name, k in zip(ROTATIONS, (3, 2, 2), strict=True)},
}


@cache
def table(name):
    return pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")


@cache
def fitted(name):
    given = CASES[name]
    return getattr(ct, given["fitter"])(table(given["data"]), given["model"], bounds={}, **given["options"])


def digest(text):
    """A checksum of an exported text, without its start values and its prose."""
    return zlib.crc32(re.sub(r"(?m)start\([^)]*\)|^#(?!     ).*\n", "", text).encode())


def _exported(name):
    text = fitted(name).syntax("lavaan")
    return {"exported": text, "digest": digest(text)}


if __name__ == "__main__":
    cases = {name: given | _exported(name) for name, given in CASES.items()}
    Path(sys.argv[1]).write_text(json.dumps({"cases": cases, "explorations": EXPLORATIONS}))
