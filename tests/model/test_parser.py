"""lavaan's grammar: what a text is read as, what is refused, and how quickly."""

import math
import time
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_paths import TWO, mediation
from scipy import special
from strict import assert_allclose

import contirt as ct
from contirt.model.expressions import FUNCTIONS, MOST_TOKENS
from contirt.model.parser import MOST_STATEMENTS, parse
from contirt.model.tokens import MOST_CHARACTERS, MOST_NESTING

DATA = mediation(120)


def fit(model, **options):
    return ct.sem(DATA, model, bounds={}, **options)


def read(text):
    return [(each.lhs, each.op, each.rhs, each.modifiers) for each in parse(text).statements]


def value(expression, **labels):
    return parse(f"d := {expression}").definitions["d"].value(labels)


@pytest.mark.parametrize(
    ("term", "modifiers"),
    [
        ("x", {}),
        ("-0.5*x", {"value": (-0.5,)}),
        ("1e-2*x", {"value": (0.01,)}),
        ("(1/4)*x", {"value": (0.25,)}),
        ("a*x", {"label": ("a",)}),
        ('"a"*x', {"label": ("a",)}),
        ('label("a")*x', {"label": ("a",)}),
        ("`NA`*x", {"label": ("NA",)}),
        ("2*a*x", {"value": (2.0,), "label": ("a",)}),
        ("2*x + a*x", {"value": (2.0,), "label": ("a",)}),
        ("start(2)*x", {"start": (2.0,)}),
        ("2?x", {"start": (2.0,)}),
        ("start(c(1, 2))*x", {"start": (1.0, 2.0)}),
        ("c(a, b)*x", {"label": ("a", "b")}),
        ("c(a, 0)*x", {"label": ("a", None), "value": (None, 0.0)}),
        ('equal("y~z")*x', {"equal": ("y~z",)}),
        ("lower(0)*upper(1)*x", {"lower": (0.0,), "upper": (1.0,)}),
    ],
)
def test_modifiers(term, modifiers):
    assert read(f"y ~ {term}") == [("y", "~", "x", modifiers)]


@pytest.mark.parametrize(
    "text",
    [
        "y + m ~ x + z",
        "y, m ~ x + z",
        "y + m ~\n x +\n\n z",
        "y + m\n ~ x # ; y ~ q1\n + z ! + q2",
        "\ufeffy + m \u223c x\r\n`y` + m \u02dc `z`;;",
    ],
)
def test_ways_to_write_the_same_paths(text):
    assert read(text) == read("y ~ x; m ~ x; y ~ z; m ~ z")


def test_intercepts_products_and_blocks():
    assert read("y ~ 1; m ~ 0") == [("y", "~1", None, {}), ("m", "~1", None, {"value": (0.0,)})]
    assert read("`1` ~ `a``b # c`") == [("1", "~", "a`b # c", {})]
    assert parse("y ~ x:z\nm ~ z:x").products == {"x:z": ("x", "z")}
    blocks = parse("group: north east\ny ~ x\ngroup: 2\ny ~ z").statements
    assert [(each.group, each.rhs) for each in blocks] == [("north east", "x"), ("2", "z")]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a + b*2", 8),
        ("a - b - 1", -2),
        ("12/a/b", 2),
        ("-a^2", -4),
        ("a^b^2", 512),
        ("a**-1", 0.5),
        ("(-a)^b", -8),
        ("a*-(b\n + 1)", -8),
    ],
)
def test_expressions_have_the_precedence_of_r(expression, expected):
    assert_allclose(value(expression, a=2.0, b=3.0).real, expected, rtol=1e-14)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_carry_their_derivatives(name):
    others = {"abs": abs, "plogis": special.expit, "qlogis": special.logit, "pnorm": special.ndtr}
    function = (others | {"qnorm": special.ndtri}).get(name) or getattr(math, name)
    found = value(f"{name}(a)", a=0.3 + 1e-20j)
    assert_allclose(found.real, function(0.3), rtol=1e-12)
    assert_allclose(found.imag * 1e20, (function(0.3 + 1e-6) - function(0.3 - 1e-6)) / 2e-6, rtol=1e-8)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("h <~ x + z", "composites"),
        ("q1 | t1", "thresholds"),
        ("q1 ~*~ q1", "scaling factors"),
        ("level: 3", "level"),
        ('efa("e")*h =~ q1', "ct.efa"),
        ('y ~ rv("v")*z', "not supported"),
        ("y ~ f:x", "product with a factor"),
        ("y ~ x - z", "cannot be read"),
        ("y ~ z +", "cannot be read"),
        ("y ~ z ~ m", "several operators"),
        ("a = 1", "no operator"),
        ("y ~ 2", "number 2"),
        ("y ~ 1*z + 2*z", "stated twice"),
        ("q1 ~ f", "stated twice"),
        ("y ~ 1e10*z", "too extreme"),
        ("y ~ start(s)*z", "takes numbers"),
        ("y ~ c(1, 2)*z", "2 entries"),
        ("y ~ x*z", "is a variable"),
        ("y ~ y", "itself"),
        ("y ~ nothing", "neither a column nor a factor"),
        ("y ~~ -1*y", "negative"),
        ('y ~ equal("y~m")*z', "no parameter"),
        ("a := 2", "label already"),
        ("d := d + a", "defined by itself"),
        ("d := 2*b", "no label"),
        (".p2. == a", "no label"),
        ("d := eval(a)", "not a function"),
        ("d := a[0]", "cannot stand there"),
        ("d := (a", "ends too soon"),
        ("a^2 == -1", "no estimates"),
    ],
)
def test_a_refusal_quotes_its_line(line, problem):
    with pytest.raises(ct.ModelError, match=problem) as error:
        fit(f"{TWO}y ~ a*x\n{line}")
    assert repr(line) in str(error.value)


@pytest.mark.parametrize("model", ["y ~ 1*m\nm ~ 1*y", TWO + "h =~ k\nk =~ h"])
def test_a_loop_whose_fixed_paths_multiply_to_one_is_refused(model):
    with pytest.raises(ct.ModelError):
        fit(model)


def names(pattern, count, between="+"):
    return between.join(pattern.format(number) for number in range(count))


LIMITS = {
    "characters": (lambda size: "y ~ x #".ljust(size, "."), MOST_CHARACTERS),
    "parentheses": (lambda size: f"d := {'(' * size}1{')' * size}", MOST_NESTING),
    "signs": (lambda size: f"d := {'-' * size}1", MOST_NESTING),
    "parts": (lambda size: "d := -1" + "+1" * (size - 1), MOST_TOKENS // 2),
    "parameters": (lambda size: f"{names('y{}', size)} ~ {names('x{}', 1000)}", MOST_STATEMENTS // 1000),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_a_text_is_read_up_to_its_limits(limit):
    text, most = LIMITS[limit]
    found = parse(text(most))
    assert found.statements or found.definitions
    with pytest.raises(ct.ModelError, match=r"over \d|at most \d"):
        parse(text(most + 1))


LONG = {
    "digits": "y ~ " + "1" * 10_000 + "x",
    "open quotes": "y ~ " + "\u201c" * 25_000,
    "products": "y ~ " + names("x{0}:z", 4000),
    "one product": "y ~ " + ":".join("x" * 20_000),
    "modifiers": f"{names('y{}', 2000)} ~ {'a*' * 2000}x",
    "repeats": f"{'+'.join('y' * 200)} ~ {'+'.join('x' * 200)}\n" * 12,
    "factors": names("f{} =~ q1", 2000, "\n"),
    "headers": "group: a " * 1000 + "y ~ x",
    "definitions": "y ~ d*x\nd0 := d\n" + "\n".join(f"d{k + 1} := d{k}" for k in range(2000)),
    "parentheses": "d := " + "(" * 50_000,
}


@pytest.mark.parametrize("case", LONG)
def test_a_long_text_is_fitted_or_refused_quickly(case):
    start = time.process_time()
    with suppress(ct.ModelError, ct.DataError):
        fit(LONG[case])
    assert time.process_time() - start < 1.0


PIECES = [*"fxya01.+-*/^(),:;?`\"'#!|<>=~ \n", "=~", "~~", ":=", "==", "c(", "NA", "start(", "equal(", "group:", "1e9"]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.text(max_size=3))
def test_any_text_is_read_or_refused_by_line(text, noise):
    for each in (text, f"y ~ {text}*x", f"d := {text}{noise}"):
        try:
            found = parse(each)
        except ct.ModelError as error:
            assert str(error).startswith("In the model line")
        else:
            assert {statement.op for statement in found.statements} <= {"=~", "~", "~~", "~1"}


VARIABLES = st.sampled_from(["f", "g", "q1", "q2", "q4", "m", "y", "x"])
MODIFIERS = st.sampled_from(["", "", "", "0*", "0.5*", "NA*", "a*", "b*", "start(2)*", 'equal("f=~q2")*'])
LINES = st.one_of(
    st.tuples(VARIABLES, st.sampled_from([" ~ ", " ~~ "]), MODIFIERS, VARIABLES).map("".join),
    st.tuples(st.sampled_from(["f =~ ", "h =~ "]), MODIFIERS, VARIABLES).map("".join),
    st.tuples(VARIABLES, st.just(" ~ "), MODIFIERS, st.sampled_from(["1", "x:z"])).map("".join),
    st.sampled_from(["a == b", "a == 2*b", "a > 1", "d := a/b"]),
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(LINES, min_size=1, max_size=3), st.booleans())
def test_any_model_is_fitted_or_refused(lines, std_lv):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ct.ContirtWarning)
        try:
            result = fit("f =~ q1 + a*q2 + b*q3\ng =~ q4 + q5 + q6\n" + "\n".join(lines), std_lv=std_lv)
        except (ct.ModelError, ct.DataError):
            return
    assert np.isfinite(result.sem_params(standardized=True)["est"]).all()
    assert np.linalg.eigvalsh(result.implied().iloc[:, :-1]).min() > 0
