import os
import subprocess
import sys

import pytest

import ncf_tf


def test_another_backend_in_the_environment_gets_one_message():
    done = subprocess.run(
        [sys.executable, "-m", "ncf_tf", "export", "run"],
        env=os.environ | {"KERAS_BACKEND": "torch"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and done.stderr.count("\n") == 1
    assert "set to use torch" in done.stderr and "KERAS_BACKEND=tensorflow" in done.stderr


def test_keras_already_running_on_another_backend_is_refused(monkeypatch):
    monkeypatch.setattr("keras.config.backend", lambda: "jax")
    with pytest.raises(ncf_tf.SettingsError, match="set to use jax"):
        ncf_tf.Recommender(ncf_tf.GMF())
