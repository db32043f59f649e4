"""The manual's examples on tensorflow_model_server, which listens on all interfaces while this runs."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest
from serving import manual
from serving.exports import assert_same

SERVER = shutil.which("tensorflow_model_server")
START_SECONDS = 120

pytestmark = pytest.mark.skipif(not SERVER, reason="tensorflow_model_server is not on PATH")


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def rest(port, body=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        if body:
            connection.request("POST", "/v1/models/neumf:predict", json.dumps(body))
        else:
            connection.request("GET", "/v1/models/neumf")
        return json.load(connection.getresponse())


def is_ready(port):
    with suppress(ConnectionError):
        return any(version["state"] == "AVAILABLE" for version in rest(port).get("model_version_status", []))
    return False


@pytest.fixture
def ports(served, tmp_path):
    grpc_port, rest_port = free_ports()
    models = tmp_path / "models.config"
    models.write_text(manual.MODELS_CONFIG.replace("/models/neumf", str(served.folder.parent)))
    options = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", f"--model_config_file={models}"]
    with subprocess.Popen([SERVER, *options]) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(rest_port):
                assert server.poll() is None, "The server ended."
                assert time.monotonic() < deadline, "The model did not load."
                time.sleep(0.2)
            yield grpc_port, rest_port
        finally:
            server.kill()


def test_rest_and_grpc_give_the_librarys_answers(served, ports, tmp_path):
    grpc_port, rest_port = ports
    for body in manual.BODIES:
        signature, inputs = manual.parse(served, body)
        expected, reply = served.library(signature, **inputs), rest(rest_port, body)
        assert "error" not in reply
        columns = reply.get("outputs") or {n: [row[n] for row in reply["predictions"]] for n in expected}
        assert_same(columns, expected)

    inputs, items = manual.run_grpc_example(grpc_port, tmp_path)
    assert items == served.library("recommend", **inputs)["item_ids"][0].tolist()
