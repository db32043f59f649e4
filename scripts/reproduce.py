"""Runs the experiments of the NCF and DMF papers, and writes their tables and plots.

Stop it at any time: the same command goes on from the last saved epoch.
"""

import re
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from reproduction.cells import CELLS

from ncf_tf.backend import import_tensorflow


def main(
    data: Annotated[Path, typer.Option(help="A folder with ncf/ml-1m.*, ncf/AMusic.* and ml-100k/u.data.")],
    out: Annotated[Path, typer.Option(help="Where results and checkpoints are kept.")] = Path("runs/papers"),
    docs: Annotated[Path, typer.Option(help="Where the page and its plot are written.")] = Path("docs"),
    only: Annotated[str, typer.Option(help="Run only the cells whose names match this expression.")] = "",
) -> None:
    import_tensorflow()
    from reproduction.page import write_page
    from reproduction.running import run

    for cell in CELLS:
        if re.search(only, cell.key) and not (out / f"{cell.key}.json").exists():
            result = run(cell, data, out)
            figures = f"{fmean(result['hr']):.4f}/{fmean(result['ndcg']):.4f}"
            typer.echo(f"{cell.key}: {figures}, {len(result['epochs'])} epochs, {result['seconds']:.0f} s")
    write_page(out, docs)


if __name__ == "__main__":
    typer.run(main)
