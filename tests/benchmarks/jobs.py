"""The table of jobs. To add one, write what is timed and add a row to JOBS; an R peer is a function in peers.R."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import simulated as sim
from peers import Omnisem, RPeer, Semopy

import contirt as ct


@dataclass(frozen=True)
class Job:
    """`data(persons)` makes the table. `prepare(data, se)` is not timed, and returns the call that is.

    The targets are for se="standard": `speedup` over the first peer, `seconds`, and `megabytes` of extra memory.
    """

    name: str
    persons: int
    data: Callable
    prepare: Callable
    peers: tuple = ()
    speedup: float | None = None
    seconds: float | None = None
    megabytes: float | None = None
    opt_in: bool = False


def crm(data, se, **options):
    return ct.crm(data, bounds=sim.BOUNDS, se=se, **options)


def mixture(data, se, **options):
    return ct.mixture(data, bounds=sim.BOUNDS, se=se, starts=20, random_state=0, **options)


def rasch(data, se, **options):
    return ct.rasch(data, se=se, **options)


def sem(data, se, **options):
    return ct.sem(data, bounds=sim.BOUNDS, se=se, **options)


def longitudinal(data, se):
    return ct.longitudinal(data, person="person", time="time", bounds=sim.BOUNDS, se=se)


def two_levels(**options):
    return fitting(sem, lambda fit: fit.sem_params(), model=TWO_LEVELS, cluster="person", **options)


def efa(data, se):
    return ct.efa(data, bounds=sim.BOUNDS, se=se, factors=range(1, 7))


def long_crm(data, se, **roles):
    responses = ct.Responses.from_long(data, person="person", item="item", response="score", bounds=sim.BOUNDS, **roles)
    return ct.crm(responses, se=se)


def errors_and_scores(fit):
    return fit.item_params(), fit.theta()


def fitting(estimator=crm, then=errors_and_scores, **options):
    """Time the fit and what follows it."""
    return lambda data, se: lambda: then(estimator(data, se, **options))


def after_fitting(then, estimator=crm, **options):
    """Time only what follows the fit."""
    return lambda data, se: partial(then, estimator(data, se, **options))


def score_one_person(data, se):
    return partial(crm(data, se).calibration.theta, data.iloc[[0]])


def diagnostics(fit):
    for method in (fit.residuals, fit.outliers, fit.person_fit, fit.item_fit, fit.local_dependence):
        method()
    return fit.reliability(), fit.modindices(), fit.fit_measures()


def report(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.report(Path(folder) / "report.html")


def bootstrap(fit, replicates=1000):
    return ct.bootstrap(fit, replicates=replicates, random_state=0).table


def bootstrap_test(fit):
    return ct.select_classes(fit, classes=[1, 2], replicates=99, random_state=0).table


def lavaan(task="lavaan_scores", *, slow=False, **options):
    return RPeer("lavaan", task, options, slow)


def plain(items, missing=0.0):
    return partial(sim.plain, items=items, missing=missing)


def factor_model(count, items_each):
    items = iter(sim.names(count * items_each))
    return "\n".join(f"f{k} =~ {' + '.join(islice(items, items_each))}" for k in range(count))


FIVE_FACTORS, SIX_FACTORS = factor_model(5, 6), factor_model(6, 4)
MEDIATION = factor_model(3, 4) + "\nf1 ~ a*f0\nf2 ~ b*f1 + f0\nindirect := a*b"
TWO_LEVELS = f"level: 1\n{factor_model(2, 4)}\nlevel: 2\n{factor_model(2, 4).replace('f', 'g')}"
SIX_CENSORED = partial(sim.censored_factors, count=6, items_each=4, share=0.16)
LINEAR_PEERS = (lavaan(), Semopy(), Omnisem())
TWO_CLASSES = partial(sim.classes, items=10, count=2)
BANK = partial(sim.bank, items=1000, answers=30)


def thin_bank(persons):
    return sim.bank(persons, items=150, answers=8).eval("term = person % 3")


# fmt: off
JOBS = [
    Job("plain-2594x3", 2594, plain(3), fitting(), LINEAR_PEERS, speedup=3),
    Job("plain-5000x20", 5000, plain(20), fitting(), LINEAR_PEERS, speedup=3),
    Job("plain-1Mx20", 1_000_000, plain(20), fitting(), LINEAR_PEERS, speedup=50, megabytes=1.5 * 160),
    Job("plain-5000x200", 5000, plain(200), fitting(), LINEAR_PEERS[:2], speedup=50),
    Job("nullable-1Mx20", 1_000_000, partial(sim.nullable, items=20), fitting()),
    Job("nullable-missing-20000x40", 20_000, partial(sim.nullable, items=40, missing=0.3), fitting()),
    Job("score-one-person", 5000, plain(20), score_one_person, seconds=0.002),

    Job("missing-2000x20", 2000, plain(20, 0.3), fitting(), (lavaan(missing="ml"),), speedup=1000),
    Job("missing-20000x40", 20_000, plain(40, 0.3), fitting(), (lavaan(missing="ml", slow=True),), seconds=0.15),
    Job("bootstrap-1000x10", 1000, plain(10), fitting(then=bootstrap),
        (lavaan("lavaan_bootstrap", replicates=1000),), speedup=20),
    Job("bank-200000x1000", 200_000, BANK, fitting(long_crm), seconds=4, megabytes=2000),
    Job("tenfold-bank-2Mx1000", 2_000_000, BANK, fitting(long_crm), seconds=40, megabytes=20_000, opt_in=True),

    Job("ladder-10-groups", 20_000, partial(sim.groups, items=20, count=10),
        fitting(then=lambda fit: ct.invariance(fit).table, group="group"), (lavaan("lavaan_ladder"),), speedup=50),
    Job("dif-2-groups-x40", 4000, partial(sim.groups, items=40, count=2, shifted=4),
        fitting(then=lambda fit: ct.dif(fit).table, group="group"), seconds=1),
    Job("dif-thermometers", 2400, sim.thermometers, after_fitting(ct.dif, group="group", boundary="censored"),
        seconds=5),
    Job("dif-120-groups-x10", 3600, partial(sim.groups, items=10, count=120), after_fitting(ct.dif, group="group"),
        seconds=5),
    Job("permutations-1000x10", 1000, partial(sim.groups, items=10, count=2),
        after_fitting(partial(ct.invariance, permutations=999, random_state=0), group="group"),
        (RPeer("semTools", "semtools_permutations", {"permutations": 999}),), speedup=100),
    Job("50-groups-x30", 50_000, partial(sim.groups, items=30, count=50), fitting(group="group"), seconds=5),

    Job("mixture-2-5000x10", 5000, TWO_CLASSES, fitting(mixture, classes=2),
        (RPeer("OpenMx", "openmx_mixture", {"classes": 2, "starts": 20}),), speedup=1000),
    Job("mixture-bootstrap-test", 5000, TWO_CLASSES, after_fitting(bootstrap_test, mixture, classes=2), seconds=30),
    Job("mixture-3-100000x20", 100_000, partial(sim.classes, items=20, count=3), fitting(mixture, classes=3),
        seconds=20),

    Job("rasch-5000x20", 5000, partial(sim.binary, items=20), fitting(rasch), (RPeer("mirt", "mirt_rasch"),),
        speedup=20),
    Job("rasch-laplace-1000x10", 1000, partial(sim.binary, items=10), fitting(rasch, quadrature_points=1),
        (RPeer("lme4", "lme4_rasch"),)),
    Job("censored-20000x10", 20_000, partial(sim.censored, items=10, share=0.1), fitting(boundary="censored"),
        seconds=1),

    Job("diagnostics-1Mx20", 1_000_000, plain(20), after_fitting(diagnostics), seconds=10),
    Job("report-2000x10", 2000, plain(10), after_fitting(report), seconds=5),

    Job("five-factors", 5000, partial(sim.factors, count=5, items_each=6), fitting(model=FIVE_FACTORS),
        (lavaan(model=FIVE_FACTORS),), speedup=5),
    Job("five-factors-missing", 5000, partial(sim.factors, count=5, items_each=6, missing=0.2),
        fitting(model=FIVE_FACTORS), (lavaan(model=FIVE_FACTORS, missing="ml", slow=True),), speedup=100),

    Job("rounded-5000x20", 5000, lambda n: sim.tenths(sim.plain(n, 20)), fitting(rounding=True),
        (RPeer("mirt", "mirt_graded"),), speedup=20),
    Job("rounded-five-factors", 2000, lambda n: sim.tenths(sim.factors(n, 5, 6)),
        fitting(model=FIVE_FACTORS, rounding=True), (lavaan("lavaan_ordered", model=FIVE_FACTORS),), speedup=2),
    Job("censored-six-factors", 485, SIX_CENSORED, fitting(model=SIX_FACTORS), seconds=0.3),
    Job("censored-20-replicates", 485, SIX_CENSORED,
        after_fitting(partial(bootstrap, replicates=20), model=SIX_FACTORS), seconds=2),
    Job("binary-six-factors", 1000, partial(sim.binary_factors, count=6, items_each=4, slope=1.5),
        fitting(model=SIX_FACTORS, binary=True), seconds=2),
    Job("binary-six-factors-steep", 1000, partial(sim.binary_factors, count=6, items_each=4, slope=3.5),
        fitting(model=SIX_FACTORS, binary=True), seconds=2),
    Job("test-of-fit-5000x20", 5000, lambda n: sim.tenths(sim.plain(n, 20)),
        after_fitting(lambda fit: fit.fit_measures(), rounding=True)),

    Job("thin-bank-680x150", 680, thin_bank, fitting(long_crm), seconds=0.3),
    Job("thin-bank-drift", 680, thin_bank, after_fitting(ct.dif, long_crm, group="term"), seconds=3),

    Job("sem-standardised-300x12", 300, partial(sim.factors, count=3, items_each=4),
        fitting(sem, lambda fit: fit.sem_params(standardized=True), model=MEDIATION),
        (lavaan("lavaan_standardised", model=MEDIATION),), speedup=3),
    Job("sem-bootstrap-1000x12", 1000, partial(sim.factors, count=3, items_each=4),
        fitting(sem, bootstrap, model=MEDIATION),
        (lavaan("lavaan_bootstrap", model=MEDIATION, replicates=1000),), speedup=20),
    Job("efa-2000x30", 2000, partial(sim.factors, count=5, items_each=6), fitting(efa, lambda found: found.table),
        (lavaan("lavaan_efa"),), speedup=20),

    Job("moderated-2400x6", 2400, sim.moderated,
        fitting(then=lambda fit: fit.moderation(), moderators=["age", "sex"], boundary="half_step",
                free={"x1": ["alpha"], "x2": ["alpha"]}), (RPeer("OpenMx", "openmx_moderated"),), speedup=50),
    Job("two-levels", 21_570, sim.diary, two_levels(boundary="half_step"),
        (lavaan("lavaan_levels", model=TWO_LEVELS),), speedup=100),
    Job("two-levels-missing", 21_570, partial(sim.diary, missing=0.1), two_levels(boundary="half_step"),
        (lavaan("lavaan_levels", model=TWO_LEVELS, missing="ml", slow=True),), speedup=400),
    Job("two-levels-censored", 21_570, sim.diary, two_levels(rounding=False), seconds=10),
    Job("two-levels-rounded", 21_570, sim.diary, two_levels(rounding=True)),
    Job("ladder-over-time", 125, sim.occasions, fitting(longitudinal, lambda fit: ct.invariance(fit).table),
        (lavaan("lavaan_time_ladder"),), speedup=10),

    Job("style-25000x20", 25_000, partial(sim.sliders, items=20, style=0.35), fitting(style=True), seconds=2),
    Job("style-habits-2400x7", 2400, partial(sim.sliders, items=7, style=0.9, habits=True),
        fitting(style=True, heaps=[50], rounding=[5, 10]), seconds=3),
]
# fmt: on
