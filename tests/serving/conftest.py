from functools import cache

import pytest
from serving.exports import NETWORKS, Served, untrained


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """Exports each model once, however many tests ask for it."""

    @cache
    def export(name, allow_repeats):
        model = untrained(name, allow_repeats=allow_repeats)
        return Served(model, model.export(tmp_path_factory.mktemp(name)))

    return lambda name, allow_repeats=False: export(name, allow_repeats)


@pytest.fixture(params=NETWORKS)
def served(request, serve):
    return serve(request.param)


@pytest.fixture
def neumf(serve):
    """For what does not depend on the model."""
    return serve("neumf")
