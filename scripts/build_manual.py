"""The hooks that `mkdocs build` runs. They write the reference, and bring linked files into the site.

A page links to the rest of the repository as plain Markdown does, as in ../ncf_tf/models/ncf.py. Each such
file gets a page under repository/, so MkDocs checks those links, and the README's, as it checks any other.
"""

import ast
import inspect
import json
import os
import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page
from pygments.formatters import HtmlFormatter

import ncf_tf
from ncf_tf.cli.app import app
from ncf_tf.settings import Settings

MARKER = "<!-- generated -->"
"""In the site, the reference replaces this and the rest of its page."""
ALWAYS = ("README.md", "CHANGELOG.md", "saved_models/README.md")
LINK = re.compile(r"(?s:(?P<ticks>`+).*?(?P=ticks))|(?<=\]\()(?P<path>[^\s()#:/][^\s()#:]*)(?=[#)])")
"""The path of a relative link. Code is matched too, so that it can be passed over."""
LANGUAGES = {".py": "python", ".yml": "yaml", ".yaml": "yaml", ".toml": "toml", ".cfg": "ini"}
PLAIN_MEMBERS = {
    "Interactions": ("summary", "to_frame"),
    "Model": ("fit", "restore"),
    "NeuralModel": ("build", "build_options", "total_loss", "sampler"),
    "Recommender": ("network", "interactions", "records", "rules", "summary"),
    "Comparison": ("verdict", "table"),
}
"""The reference lists these, and every method whose docstring has an example."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Point every link at its place in the site, and add a page for each file outside docs/ that is met."""
    docs = Path(config.docs_dir).resolve()
    waiting = [docs / file.src_uri for file in files.documentation_pages()]
    waiting += [docs.parent / name for name in ALWAYS]

    def place(path: Path) -> Path:
        if path.is_relative_to(docs):
            return path
        return docs / "repository" / f"{path.relative_to(docs.parent).as_posix().removesuffix('.md')}.md"

    def relinked(path: Path) -> str:
        def link(match: re.Match[str]) -> str:
            if not match["path"]:
                return match[0]
            target = (path.parent / match["path"]).resolve()
            if not target.is_relative_to(docs):
                if not (target.exists() and target.is_relative_to(docs.parent)):
                    return match[0]  # MkDocs reports it.
                if target not in waiting:
                    waiting.append(target)
            return Path(os.path.relpath(place(target), place(path).parent)).as_posix()

        return LINK.sub(link, as_markdown(path, docs.parent))

    for path in waiting:  # It grows as links are met.
        uri, text = place(path).relative_to(docs).as_posix(), relinked(path)
        if file := files.get_file_from_path(uri):
            file.content_string = text
        else:
            files.append(File.generated(config, uri, content=text, inclusion=InclusionLevel.NOT_IN_NAV))
    files.append(
        File.generated(config, "pygments.css", content=HtmlFormatter().get_style_defs(".codehilite"))
    )
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    writers: dict[str, Callable[[], Iterator[str]]] = {"commands.md": commands, "api.md": api}
    if writer := writers.get(page.file.src_uri):
        return "\n\n".join([markdown[: markdown.index(MARKER)], *writer()])
    return markdown


def as_markdown(path: Path, root: Path) -> str:
    title = f"# `{path.relative_to(root).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if each.is_file() and each.name[0] != ".")
        return title + "".join(f"- [`{name}`]({path.name}/{name})\n" for name in names)
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        return "\n\n".join(fenced(source) if kind == "code" else source for kind, source in cells)
    return text if path.suffix == ".md" else title + fenced(text, LANGUAGES.get(path.suffix, "text"))


def fenced(code: str, language: str = "python") -> str:
    return f"````{language}\n{code.rstrip()}\n````"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def prose(text: str) -> str:
    """Help text as a cell of a table. Options become code, and <model> is not taken for HTML."""

    def marked(match: re.Match[str]) -> str:
        return match["code"] or {"<": "&lt;", "|": r"\|", "*": r"\*"}.get(match[0], f"`{match[0]}`")

    return re.sub(r"(?P<code>`.*?`)|--\w[\w-]*|[<|*]", marked, " ".join(text.split()))


def commands() -> Iterator[str]:
    """What `--help` says of each command, panel by panel."""
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        context = typer.Context(command, info_name=f"ncf-tf {name}")
        yield f"## {name}"
        yield prose(command.help)
        yield fenced(command.get_usage(context).removeprefix("Usage: "), "text")
        panels: dict[str, list[list[str]]] = {"Options": []}
        for option in command.params:
            if record := option.get_help_record(context):
                row = [f"`{record[0]}`", prose(record[1])]
                panels.setdefault(option.rich_help_panel or "Options", []).append(row)
        yield from (table([panel, "Meaning"], rows) for panel, rows in panels.items() if rows)


def api() -> Iterator[str]:
    """The docstring of everything in `ncf_tf.__all__`, of the training settings and of `compare`'s result."""
    public = {name: getattr(ncf_tf, name) for name in ncf_tf.__all__}  # This sets TensorFlow up.
    from ncf_tf.comparison import Comparison
    from ncf_tf.models.baseline import Baseline
    from ncf_tf.training.session import Training

    def section(thing: Any) -> str:
        if not inspect.isclass(thing):
            return "Functions"
        kinds = {Exception: "Errors", Baseline: "Baselines", ncf_tf.Model: "Models"}
        return next((title for kind, title in kinds.items() if issubclass(thing, kind)), "Classes")

    public["Comparison"] = Comparison
    for title in ("Functions", "Classes", "Models", "Baselines", "Errors"):
        yield f"## {title}"
        for name, thing in public.items():
            if section(thing) == title:
                yield from entry(name, thing, "###")
                for member, value in members(thing):
                    yield from entry(f"{name}.{member}", value, "####")
    yield "## Training settings"
    yield "These are keywords of `Recommender` and of `fit`. On the command line, use `--set NAME=VALUE`."
    about = attribute_docstrings(Training)
    rows = [
        [f"`{name}`", f"`{field.default!r}`", prose(about.get(name, ""))]
        for name, field in Training.model_fields.items()
    ]
    yield table(["Setting", "Default", "Meaning"], rows)


def members(thing: Any) -> Iterator[tuple[str, Any]]:
    if inspect.isclass(thing):
        yield from ((name, getattr(thing, name)) for name in PLAIN_MEMBERS.get(thing.__name__, ()))
        if not issubclass(thing, Settings):
            for name, value in inspect.getmembers(thing, inspect.isroutine):
                is_listed = name in PLAIN_MEMBERS.get(thing.__name__, ())
                if name[0] != "_" and not is_listed and "Example:" in (value.__doc__ or ""):
                    yield name, value


def entry(name: str, thing: Any, level: str) -> Iterator[str]:
    yield f"{level} {name}"
    if (words := parameters(thing)) is not None:
        call = f"{name}({', '.join(words)})"
        yield fenced(textwrap.fill(call, 80, subsequent_indent="    ", break_long_words=False))
    summary, *parts = re.split(r"(?m)^(Args|Returns|Raises|Example):\n", inspect.getdoc(thing) or "")
    yield summary
    if name == "Comparison":
        about = attribute_docstrings(thing)
        yield table(["Attribute", "Meaning"], [[f"`{key}`", prose(text)] for key, text in about.items()])
    for kind, indented in zip(parts[::2], parts[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if kind == "Args":
            pairs = (line.split(": ", 1) for line in re.split(r"\n(?=\S)", body))
            rows = [["`" + keys.replace(", ", "`, `") + "`", prose(text)] for keys, text in pairs]
            yield table(["Argument", "Meaning"], rows)
        else:
            yield fenced(body, "pycon") if kind == "Example" else f"**{kind}** {body}"


def parameters(thing: Any) -> list[str] | None:
    """Its signature with the defaults and without the types, or None if users do not call it."""
    if inspect.isclass(thing) and issubclass(thing, Settings) and not inspect.isabstract(thing):
        made = thing()
        return [f"{name}={getattr(made, name)!r}" for name in thing.model_fields]
    if not (inspect.isroutine(thing) or thing in (ncf_tf.Recommender, ncf_tf.Run)):
        return None
    given = [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in given])
    return [str(bare)[1:-1]]


def attribute_docstrings(owner: type) -> dict[str, str]:
    """Python drops the text that follows a field, so it is read from the source."""
    (definition,) = ast.parse(inspect.getsource(owner)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(text.value)
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
