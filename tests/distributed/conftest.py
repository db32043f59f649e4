import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

TIMEOUT = 600


def _cluster(size):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(size)]
        workers = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
    tasks = [{"type": "worker", "index": index} for index in range(size)]
    return [json.dumps({"cluster": {"worker": workers}, "task": task}) for task in tasks]


@pytest.fixture
def cluster():
    """TF_CONFIG for each of two workers, on free ports."""
    return _cluster(2)


@pytest.fixture(scope="session")
def launch():
    """Run Python once in each folder, as one cluster. Return the exit statuses and the outputs."""

    def run(folders, *arguments):
        with ExitStack() as stack:
            children = []
            for folder, config in zip(folders, _cluster(len(folders)), strict=True):
                folder.mkdir(exist_ok=True)
                child = subprocess.Popen(
                    [sys.executable, *arguments],
                    cwd=folder,
                    env=os.environ | {"TF_CONFIG": config, "CUDA_VISIBLE_DEVICES": ""},
                    stdout=stack.enter_context(folder.with_suffix(".log").open("w")),
                    stderr=subprocess.STDOUT,
                )
                children.append(stack.enter_context(child))
                stack.callback(child.kill)
            statuses = [child.wait(TIMEOUT) for child in children]
        return statuses, [folder.with_suffix(".log").read_text() for folder in folders]

    return run
