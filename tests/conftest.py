import gc
import os
from pathlib import Path

import pytest

# Tiny models gain nothing from threads, and test processes would fight over the cores.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# As the command line does.
gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def quick_compilation():
    """Tests spend their time compiling steps, not running them."""
    from ncf_tf.backend import xla_flags

    os.environ.setdefault("XLA_FLAGS", f"{xla_flags(True)} --xla_backend_optimization_level=0".strip())


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("NCF_TF_DATA")
    if not folder:
        pytest.skip("NCF_TF_DATA does not name a folder of real data sets")
    return Path(folder)


@pytest.fixture
def stub_exports(monkeypatch):
    """Versions hold their marker and no SavedModel, for tests of folders alone."""
    from ncf_tf.serving import export

    monkeypatch.setattr(export, "save", lambda _, to: (to / export.WARM_UP).parent.mkdir(parents=True))


@pytest.fixture(scope="module")
def unoptimised_graphs():
    """For modules that run many graphs once each."""
    from ncf_tf import backend

    with backend.unoptimised_graphs():
        yield


@pytest.fixture(scope="module", autouse=True)
def forget_earlier_modules():
    """What earlier tests have left would otherwise make each collection, and so each new network, slower."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    """Default run and export folders are relative."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a tiny log is divided as a large one is."""
    monkeypatch.setattr("ncf_tf.arrays.BLOCK", 800)
