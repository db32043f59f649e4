import pandas as pd
import pytest

from ncf_tf import load


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, exactly as given, and return its path."""

    def save(content, name="log.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture(scope="session")
def events():
    """A log's events as sorted tuples: user, item, then any time, rating and weight."""
    return lambda log: sorted(log.to_frame().itertuples(index=False, name=None))


@pytest.fixture(scope="session")
def logged():
    """A log from rows whose fields are named by `columns`."""
    return lambda rows, columns="user item time", **options: load(
        pd.DataFrame(rows, columns=columns.split()), **options
    )
