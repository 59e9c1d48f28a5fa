"""Keep what a command compiles, for the next one."""

import hashlib
import os
import platform
import re
import stat
from pathlib import Path

MAX_BYTES = 256 * 2**20  # for each kind of processor; JAX drops what was used longest ago


def keep_compilations() -> None:
    """Before JAX is imported. JAX runs what it finds there, so an unsafe folder is not used."""
    choice = os.environ.get("JAXKSZ_CACHE", "")
    if choice.lower() in ("off", "0") or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    if not hasattr(os, "getuid"):  # with no owners to check
        return
    try:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxksz")
        root = (Path(choice) if choice else usual).resolve()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := root / _processor()).mkdir(mode=0o700, exist_ok=True)
        if not _is_private(folder.resolve()) or not os.access(folder, os.W_OK):
            return
    except OSError, RuntimeError:  # a home that is missing, full or read-only
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder.resolve())
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.03")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")  # they have no bound


def _processor() -> str:
    """Code is compiled for one set of instructions, and a cluster's nodes can share a home."""
    about, described = Path("/proc/cpuinfo"), [platform.machine(), platform.node()]
    if about.exists():
        found = re.findall(
            r"^(?:model name|flags|Features|CPU part)\s*:.*", about.read_text(), re.M
        )
        described = sorted({*found}) or described
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def _is_private(folder: Path) -> bool:
    """Whether no one else can write in it, or put another in its place."""
    for path in folder, *folder.parents:
        status = path.stat()
        shielded = path != folder and status.st_mode & stat.S_ISVTX  # as /tmp is
        if status.st_uid not in (0, os.getuid()) or (status.st_mode & 0o022 and not shielded):
            return False
    return True
