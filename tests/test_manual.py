"""The manual quotes the code truly, and its site has the reference, checked links and nothing remote."""

import re
import shutil
import textwrap
from pathlib import Path

import pytest
import typer

import ncf_tf
from ncf_tf.cli.app import app

ROOT = Path(__file__).parents[1]


def test_the_code_beside_each_equation_is_that_of_the_file_last_linked():
    page = (ROOT / "docs/papers.md").read_text(encoding="utf-8")
    blocks = list(re.finditer(r"```python\n(.*?)```", page, re.DOTALL))
    assert len(blocks) == page.count("\n> ") > 0
    for block in blocks:
        name = re.findall(r"\]\(\.\./(\S+\.py)\)", page[: block.start()])[-1]
        source = (ROOT / name).read_text(encoding="utf-8")
        assert any(f"\n{textwrap.indent(block[1], '    ' * depth)}" in source for depth in range(5)), block[1]


@pytest.fixture
def build(tmp_path):
    """Builds a repository with our configuration, the reference, and a README with this text."""
    pytest.importorskip("mkdocs")
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    files = {
        "docs/index.md": "# Start\n\n[Code](../code/a.py), [folder](../code), `[not](../a/link)`",
        "code/a.py": "print('[not](a/link)')",
        "CHANGELOG.md": "# Changes",
        "saved_models/README.md": "# Exports",
        **{f"docs/{name}.md": (ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("api", "commands")},
    }
    root = tmp_path / "repository"

    def built(readme):
        for name, text in (files | {"README.md": readme}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        shutil.copy(ROOT / "mkdocs.yml", root)
        (root / "docs/architecture.md").write_text("# The manual")
        nav = sorted(path.name for path in (root / "docs").iterdir())
        build(load_config(str(root / "mkdocs.yml"), nav=nav, hooks=[str(ROOT / "scripts/build_manual.py")]))
        return {path.name: path.read_text("utf-8") for path in (root / "build/site").rglob("*.html")}

    return built


def test_the_site_has_the_reference_and_linked_files_and_loads_nothing_remote(build):
    pages = build("[Start](docs/index.md#start)")
    assert all(f'id="{name.lower()}"' in pages["api.html"] for name in ncf_tf.__all__)
    for name, command in typer.main.get_command(app).commands.items():
        section = pages["commands.html"].split(f'<h2 id="{name}"')[1].split("<h2")[0]
        assert all(option.opts[0] in section for option in command.params if not option.hidden)
    assert "print" in pages["a.py.html"] and 'href="code/a.py.html"' in pages["code.html"]
    assert not re.search(r'(src=|<link [^>]*href=)"(https?:)?//', "".join(pages.values()))


@pytest.mark.parametrize("link", ["docs/index.md#gone", "docs/gone.md", "code/gone.py", "gone"])
def test_a_broken_link_in_the_readme_fails_the_build(build, link, caplog):
    with pytest.raises(SystemExit):
        build(f"[Broken]({link})")
    assert "gone" in caplog.text
