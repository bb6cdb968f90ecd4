"""Writing a file whole or not at all."""

import os
from contextlib import suppress
from pathlib import Path
from uuid import uuid4


def writable_target(path: str | os.PathLike[str]) -> Path:
    """The file that `path` stands for, unless it must not be replaced."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to write to. Create it first.")
    if target.exists():
        if not target.is_file():
            kind = IsADirectoryError if target.is_dir() else OSError
            raise kind(f"{str(target)!r} is not an ordinary file. Give the name of a file to write.")
        # Renaming over a file asks only its folder's permission, and os.access lets an administrator write anything.
        if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
            raise PermissionError(f"The file {str(target)!r} is read-only. Give another name, or make it writable.")
    return target


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Replace `path` with `text`, keeping its permissions. If that fails, what was there before is untouched."""
    target = writable_target(path)
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                _copy_permissions(target.stat(), draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, draft: Path) -> None:
    if hasattr(os, "chown"):
        for owners in ((-1, old.st_gid), (old.st_uid, -1)):  # apart, since only an administrator may set the second
            with suppress(OSError):
                os.chown(draft, *owners)
    draft.chmod(old.st_mode)
