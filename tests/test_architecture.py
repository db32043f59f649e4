"""Imports go one way."""

import ast
import re
from pathlib import Path

import pytest

import ncf_tf

PACKAGE = Path(ncf_tf.__file__).parent
LAYERS = [
    {"errors", "arrays", "progress"},
    {"settings", "files", "backend"},
    {"data"},
    {"reading", "evaluation", "networks"},
    {"training"},
    {"models"},
    {"serving"},
    {"estimator"},
    {"experiment"},
    {"runs"},
    {"recommender"},
    {"comparison"},
    {"cli"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
WITHOUT_TENSORFLOW = {"data", "evaluation", "reading", "cli"}
MODULES = [path for path in PACKAGE.rglob("*.py") if not path.name.startswith("__") or path.parent != PACKAGE]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_a_module_imports_only_from_its_own_part_and_lower_ones(path):
    own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for top, *rest in (name.split(".") for name in imports(path)):
        assert top not in ("pickle", "dill", "joblib")
        assert own not in WITHOUT_TENSORFLOW or top not in ("tensorflow", "keras")
        if top == "ncf_tf" and rest and rest[0] != own:
            assert LEVEL[rest[0]] < LEVEL[own]
    if own != "models":
        assert not re.search(r"""(==|in) \(?["'](gmf|mlp|neumf|dmf)["']""", path.read_text(encoding="utf-8"))
