import pytest
from runs import shop

from ncf_tf.runs import results
from ncf_tf.serving import export


@pytest.fixture
def quick_exports(monkeypatch):
    """Versions say whom and what they serve, and reports are blank."""
    monkeypatch.setattr(export, "save", shop.record_answers)
    monkeypatch.setattr(results, "_report", lambda *_: "")
