"""Runs a command, and measures its time and memory."""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

GIB = 2**30
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
SCRIPTS = Path(__file__).resolve().parents[1]


class Usage(NamedTuple):
    seconds: float
    peak_gib: float
    output: str


def run(command: Sequence[str | Path], folder: Path | None = None) -> Usage:
    """Exit if it fails. A child's peak starts at its parent's size, so call this from a small process."""
    path = os.pathsep.join(filter(None, [str(SCRIPTS), os.environ.get("PYTHONPATH")]))
    started, environment = time.perf_counter(), os.environ | {"PYTHONPATH": path}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=errors) as child:
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.exit(f"{errors.read()}\n{shlex.join(map(str, command))} ended with {child.returncode}.")
        return Usage(time.perf_counter() - started, usage.ru_maxrss * MAXRSS_UNIT / GIB, output.read())


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    processor, memory = names[0] if names else platform.machine(), psutil.virtual_memory().total / GIB
    return f"{cores} cores of {processor}, {memory:.0f} GiB, Python {platform.python_version()}"
