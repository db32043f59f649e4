"""Runs the command line in a process that kills itself at a chosen point."""

import multiprocessing
import os
import pkgutil
import signal
from itertools import count
from unittest import mock

from helpers import command

# Children are forked from a process that has imported TensorFlow but run nothing, so they start at once.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["ncf_tf.runs.training"])


def _child(target, call, signal_number, arguments, folder):
    os.chdir(folder)
    original, calls = pkgutil.resolve_name(target), count(1)

    def fatal(*args, **kwargs):
        if next(calls) == call:
            os.kill(os.getpid(), signal_number)
        return original(*args, **kwargs)

    with mock.patch(target, fatal), mock.patch("ncf_tf.training.callbacks.WORK_PER_SAVE", 0):
        raise SystemExit(command(*arguments))


def killed_at(target, call, *arguments, signal_number=signal.SIGKILL):
    """Send the signal as `target` is called for that time, and return the exit status."""
    process = _context.Process(target=_child, args=(target, call, signal_number, arguments, os.getcwd()))  # noqa: PTH109
    process.start()
    process.join(240)
    process.kill()
    return process.exitcode
