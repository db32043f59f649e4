"""compose.yaml under Compose's own parser, which needs no Docker engine, and the server's model config."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from google.protobuf import text_format
from serving import manual
from tensorflow_serving.config import model_server_config_pb2

COMPOSE = os.environ.get("NCF_TF_COMPOSE") or shutil.which("docker-compose")
ROOT = manual.ROOT.resolve()

needs_compose = pytest.mark.skipif(not COMPOSE, reason="docker-compose is not in NCF_TF_COMPOSE or on PATH")


@pytest.fixture
def model():
    config = text_format.Parse(manual.MODELS_CONFIG, model_server_config_pb2.ModelServerConfig())
    (only,) = config.model_config_list.config
    return only


def service(export_dir=None):
    environment = {name: value for name, value in os.environ.items() if name != "NCF_TF_EXPORT_DIR"}
    if export_dir is not None:
        environment["NCF_TF_EXPORT_DIR"] = export_dir
    # A developer's own .env file must not count.
    options = ["--file", ROOT / "compose.yaml", "--env-file", os.devnull, "config", "--format", "json"]
    done = subprocess.run([COMPOSE, *options], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    (only,) = json.loads(done.stdout)["services"].values()
    return only


def sources(service):
    return {mount["target"]: Path(mount["source"]) for mount in service["volumes"]}


def test_the_model_config_serves_the_newest_version_under_the_manuals_name(model):
    assert set(re.findall(r"/v1/models/(\w+)", manual.TEXT)) == {model.name}
    assert model.model_platform == "tensorflow"
    assert model.model_version_policy.latest.num_versions == 1


@needs_compose
def test_the_server_is_pinned_local_and_cannot_write():
    found = service()
    assert re.fullmatch(r"tensorflow/serving:\d+\.\d+\.\d+", found["image"])
    assert f"`{found['image']}`" in manual.TEXT
    assert "network_mode" not in found
    ports = {(port["host_ip"], int(port["published"]), port["target"]) for port in found["ports"]}
    assert ports == {("127.0.0.1", 8500, 8500), ("127.0.0.1", 8501, 8501)}
    for mount in found["volumes"]:
        assert mount["read_only"] and mount["bind"] == {"create_host_path": False}


@needs_compose
def test_the_model_config_is_mounted_and_is_the_only_option():
    found = service()
    assert found["command"] == ["--model_config_file=/config/models.config"]
    assert (sources(found)["/config"] / "models.config").read_text(encoding="utf-8") == manual.MODELS_CONFIG


@needs_compose
@pytest.mark.parametrize(
    ("given", "folder"),
    [
        (None, "saved_models/neumf"),
        ("", "saved_models/neumf"),
        ("./saved_models/blend", "saved_models/blend"),
        ("saved_models/blend", "saved_models/blend"),
        ("/srv/my exports", "/srv/my exports"),
    ],
)
def test_one_variable_chooses_the_export_folder(model, given, folder):
    assert sources(service(given))[model.base_path] == ROOT / folder
