"""Fit simulated Parquet files on two local workers, then again while one is killed. README.md has the method."""

import argparse
import os
import resource
import signal
import tempfile
import threading
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import expit

import contirt as ct

ITEMS = pd.DataFrame({"a": np.linspace(0.8, 2, 20), "b": np.linspace(-1, 1, 20), "alpha": 0.9}).rename("x{}".format)
ROWS = 500_000  # of a file


def simulated(number, censored):
    rng = np.random.default_rng(number)
    a, b, alpha = ITEMS.to_numpy().T
    group = rng.integers(2, size=ROWS)
    theta = rng.normal(0.3 * group)[:, None]
    scores = 100 * expit(alpha * (theta - b + rng.normal(size=(ROWS, len(a))) / a))
    if censored:
        scores = np.where(rng.random(scores.shape) < 0.1, np.nan, np.where(scores > 95, 100, scores))
    return pd.DataFrame(scores, columns=ITEMS.index).assign(group=group, weight=rng.uniform(0.5, 2, ROWS))


def fitted(folder, **options):
    start = time.perf_counter()
    fit = ct.crm(dd.read_parquet(folder), bounds=(0, 100), group="group", weights="weight", **options)
    return fit, fit.item_params(), time.perf_counter() - start


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=50_000_000)
    parser.add_argument("--censored", action="store_true", help="with a ceiling, and 10%% of the responses missing")
    arguments = parser.parse_args()
    options = {"step": 10, "rounding": False} if arguments.censored else {}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit="2GB", host="127.0.0.1", dashboard_address=None
    )
    with tempfile.TemporaryDirectory() as folder, cluster, Client(cluster) as client:
        files = range(arguments.persons // ROWS)
        dd.from_map(simulated, files, censored=arguments.censored).to_parquet(folder, write_index=False)
        client.restart()
        fit, items, seconds = fitted(folder, **options)
        miss = (
            ((items.loc[0, ITEMS.columns] - ITEMS) / items.loc[0, ITEMS.columns + "_se"].to_numpy())
            .abs()
            .max(axis=None)
        )
        print(f"{fit.nobs:,} persons, {fit.boundary}: {seconds:.0f} s, at most {miss:.1f} errors from the truth")
        print(
            f"Peak memory: {max(client.run(peak_gigabytes).values()):.2f} GB a worker, {peak_gigabytes():.2f} GB here"
        )

        victim = next(iter(client.run(os.getpid).values()))
        threading.Timer(0.6 * seconds, os.kill, (victim, signal.SIGKILL)).start()
        _, again, seconds = fitted(folder, **options)
        assert victim not in client.run(os.getpid).values()
        print(
            f"With a worker killed: {seconds:.0f} s, and estimates differ by {(again - items).abs().max(axis=None):.1g}"
        )


if __name__ == "__main__":
    main()
