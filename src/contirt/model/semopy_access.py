"""The one way into semopy."""

import builtins
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

# semopy keeps state on its classes, so two threads must not build models at once.
_LOCK = threading.RLock()
_SLOW = ("scipy.stats", "statsmodels", "sympy")


def _not_from_semopy(record: logging.LogRecord) -> bool:
    return Path(record.pathname).parent.name != "semopy"


@contextmanager
def semopy_session(*, only_to_fit: bool = False) -> Iterator[ModuleType]:
    """semopy, imported on first use, held by one thread, and kept out of the user's logs."""
    root, handler = logging.getLogger(), logging.NullHandler()
    with _LOCK:
        # semopy logs to the root logger, which would install a handler for good if it had none.
        root.addHandler(handler)
        root.addFilter(_not_from_semopy)
        try:
            yield _private("model") if only_to_fit else import_module("semopy")
        finally:
            root.removeFilter(_not_from_semopy)
            root.removeHandler(handler)


@cache
def _private(name: str) -> ModuleType:
    """A private copy of one of semopy's modules.

    `import semopy` takes as long as all else in a short script, for libraries that a fit with given starts never calls.
    Here the package's front page is skipped, and those libraries wait for their first call.
    """
    package = find_spec("semopy")
    assert package is not None and package.origin is not None
    spec = spec_from_file_location(f"semopy.{name}", Path(package.origin).with_name(f"{name}.py"))
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    spec.loader.exec_module(module)
    return module


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    if level:
        return _private(name) if name else SimpleNamespace(**{each: _private(each) for each in fromlist})
    if name.startswith(_SLOW):
        return SimpleNamespace(**{each: partial(_called, name, each) for each in fromlist})
    return __import__(name, globals, locals, fromlist)


def _called(module: str, name: str, /, *arguments: Any, **options: Any) -> Any:
    return getattr(import_module(module), name)(*arguments, **options)
