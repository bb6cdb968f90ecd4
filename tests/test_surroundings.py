"""What the library needs of the user's process and files, and what it leaves of them."""

import ast
import io
import os
import re
import subprocess
import sys
import threading
import time
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import pytest
import tqdm
from joblib.externals.loky import get_reusable_executor
from made_up import BOUNDS, responses
from threadpoolctl import threadpool_info, threadpool_limits

import contirt as ct
from contirt.output import report
from contirt.parallel import run_tasks

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def fit():
    return ct.crm(responses(4, 200), bounds=BOUNDS, engine="native")


@pytest.fixture
def prompt_bars(monkeypatch):
    """Bars that show at once, as those of a long run do in the end."""
    real = tqdm.tqdm
    monkeypatch.setattr(tqdm, "tqdm", lambda *steps, **options: real(*steps, **options | {"delay": 0}))


def closed():
    (stream := io.StringIO()).close()
    return stream


@pytest.mark.parametrize(("stream", "n_jobs"), [(None, 1), (None, 2), (closed(), 1)])
def test_tasks_run_without_a_console(prompt_bars, monkeypatch, stream, n_jobs):
    get_reusable_executor().shutdown()  # so that workers must be started
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(sys, "stdout", stream)
    assert run_tasks(pow, [(2, 3), (3, 2)], 2, n_jobs=n_jobs, label="") == [8, 9]
    assert sys.stderr is stream and sys.stdout is stream


@pytest.mark.skipif(os.name != "posix", reason="closes a descriptor in the shell")
def test_workers_start_in_a_process_that_never_had_a_console():
    code = "from contirt.parallel import run_tasks; print(run_tasks(pow, [(2, 3)], 1, n_jobs=2, label=''))"
    done = subprocess.run(["sh", "-c", '"$0" -c "$1" 2>&-', sys.executable, code], capture_output=True, text=True)
    assert done.stdout == "[8]\n"


@pytest.mark.filterwarnings("ignore::contirt.errors.ConvergenceWarning")
def test_sampling_runs_without_a_console(prompt_bars, monkeypatch, fit):
    pytest.importorskip("nutpie")
    monkeypatch.setattr(sys, "stderr", None)
    assert len(ct.sample_posterior(fit, draws=20, tune=20, chains=2, random_state=0).draws) == 40


def test_a_terminal_gets_its_bar(prompt_bars, monkeypatch):
    monkeypatch.setattr(sys, "stderr", type("Terminal", (io.StringIO,), {"isatty": lambda self: True})())
    run_tasks(pow, [(2, 3)], 1, n_jobs=1, label="powers")
    assert "powers" in sys.stderr.getvalue()


def overlapped(job):
    """Run `job(pause)` in two threads, so that the one that starts first also ends first."""
    started = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(job, lambda: (started.set(), time.sleep(0.5)))
        assert started.wait(60)
        second = pool.submit(job, first.result)
        first.result(), second.result()


def test_reports_in_two_threads_leave_settings_and_filters_alone(fit, tmp_path, monkeypatch):
    local = threading.local()
    monkeypatch.setattr(report, "_plan", lambda *_: (getattr(local, "pause", list)(), ())[1])

    def job(pause):
        local.pause = pause
        fit.report(tmp_path / f"{threading.get_ident()}.html")

    job(list)  # the first imports add filters of their own
    with matplotlib.rc_context({"font.size": 30}):
        before = matplotlib.rcParams.copy(), list(warnings.filters)
        overlapped(job)
        assert dict.__eq__(matplotlib.rcParams, before[0]) and warnings.filters == before[1]


def test_tasks_in_two_threads_leave_the_blas_threads_alone():
    with threadpool_limits(2):
        before = threadpool_info()
        overlapped(lambda pause: run_tasks(pause, [()], 1, n_jobs=1, label=""))
        assert threadpool_info() == before


def test_a_read_only_file_is_not_replaced(fit, tmp_path):
    (path := tmp_path / "kept").write_text("old")
    path.chmod(0o444)
    for write in (fit.calibration.save, fit.report):
        with pytest.raises(PermissionError, match=r"kept.*read-only"):
            write(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs owners and named pipes")
def test_a_replaced_file_keeps_its_permissions_and_a_pipe_is_not_replaced(fit, tmp_path):
    (path := tmp_path / "kept").write_text("old")
    path.chmod(0o640)
    if not os.geteuid():
        os.chown(path, 1234, 1234)
    before = path.stat()
    fit.calibration.save(path)
    assert all(getattr(path.stat(), name) == getattr(before, name) for name in ("st_mode", "st_uid", "st_gid"))
    assert ct.load(path).item_params().shape == (4, 3)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="not an ordinary file"):
        fit.calibration.save(pipe)


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for path in (ROOT / "src").rglob("*.py"):
        extra = {"posterior": "bayes", "partitioned": "dask"}.get(path.parent.name)
        needs = project["dependencies"] + project["optional-dependencies"].get(extra, [])
        known = {re.match(r"\w+", need)[0] for need in needs} | sys.stdlib_module_names | {"contirt"}
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert {name.split(".")[0] for name in names} <= known, path
