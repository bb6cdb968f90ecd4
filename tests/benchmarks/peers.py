"""Other software on the same data. A peer's `time` gives (seconds, note), with None for a peer that is skipped."""

import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from scipy.special import logit
from simulated import names
from timing import best_seconds

NOT_INSTALLED = 3  # the exit status of peers.R
TIMED_STARTS = 2
TIMED_PERMUTATIONS = 100


@dataclass(frozen=True)
class RPeer:
    """`task` names a function in peers.R, and `options` are its arguments."""

    name: str
    task: str
    options: dict = field(default_factory=dict)
    slow: bool = False

    def time(self, data, *, slow_peers):
        if self.slow and not slow_peers:
            return None, "needs --slow-peers"
        if "starts" in self.options and not slow_peers:
            return self._scaled(data, "starts", TIMED_STARTS, " without standard errors", errors=False)
        if "permutations" in self.options and not slow_peers:
            return self._scaled(data, "permutations", TIMED_PERMUTATIONS)
        return self._run(data, self.options)

    def _scaled(self, data, option, timed, remark="", **options):
        seconds, note = self._run(data, self.options | {option: timed} | options)
        if seconds is None:
            return None, note
        wanted = self.options[option]
        return seconds * wanted / timed, f"{note}; timed on {timed} {option}{remark}, and scaled to {wanted}"

    def _run(self, data, options):
        if shutil.which("Rscript") is None:
            return None, "Rscript is not installed"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "columns.bin"
            data.to_numpy(dtype=float, na_value=float("nan")).T.tofile(path)
            request = {"package": self.name, "task": self.task, "options": options}
            request |= {"path": str(path), "rows": len(data), "columns": list(data.columns)}
            command = ["Rscript", str(Path(__file__).with_name("peers.R"))]
            done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
        if done.returncode == NOT_INSTALLED:
            return None, f"{self.name} or jsonlite is not installed"
        if done.returncode:
            raise RuntimeError(f"{self.name} failed: {done.stderr.strip()}")
        seconds, number = done.stdout.split()[-2:]
        return float(seconds), f"version {number}"


class Semopy:
    """semopy as it comes, on one factor."""

    name = "semopy"

    def time(self, data, *, slow_peers):
        import semopy

        logits = logit(data / 100)

        def fit():
            model = semopy.Model(f"theta =~ {' + '.join(names(data.shape[1]))}")
            model.fit(logits)
            return model.inspect(), model.predict_factors(logits)

        return best_seconds(lambda: fit), f"version {semopy.__version__}"


class Omnisem:
    """omnisem as it comes, on one factor. It gives no scores."""

    name = "omnisem"

    def time(self, data, *, slow_peers):
        if find_spec("omnisem") is None:
            return None, "omnisem is not installed"
        import omnisem

        text, logits = f"theta =~ {' + '.join(names(data.shape[1]))}", logit(data / 100)
        return best_seconds(lambda: lambda: omnisem.cfa(text, logits)), f"version {version('omnisem')}; no scores"
