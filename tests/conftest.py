import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("NCF_TF_DATA")
    if not folder:
        pytest.skip("NCF_TF_DATA does not name a folder of real data sets")
    return Path(folder)
