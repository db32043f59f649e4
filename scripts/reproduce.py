"""Runs the experiments of the NCF and DMF papers, and writes their tables and plots.

Stop it at any time: the same command goes on from the last saved epoch.
"""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from reproduction.cells import CELLS, QUICK, in_chains
from reproduction.page import write_page
from reproduction.running import run_all


def main(
    data: Annotated[Path, typer.Option(help="A folder with ncf/ml-1m.*, ncf/AMusic.* and ml-100k/u.data.")],
    out: Annotated[Path, typer.Option(help="Where results and checkpoints are kept.")] = Path("runs/papers"),
    docs: Annotated[
        Path | None,
        typer.Option(help="Where the page is written: docs, or after a part of the cells, --out."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only 8 factors, and DMF on MovieLens-100K.")
    ] = False,
    only: Annotated[str, typer.Option(help="Run only the cells whose names match this expression.")] = "",
    workers: Annotated[int, typer.Option(min=1, help="Processes, of one thread each.")] = 2,
) -> None:
    cells = [cell for cell in (QUICK if quick else CELLS) if re.search(only, cell.key)]
    # Small steps gain little from a second thread, and with one the figures do not depend on --workers.
    os.environ |= dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(run_all, data=data, folder=out), in_chains(cells)))
    typer.echo(write_page(out, docs or (Path("docs") if cells == CELLS else out)))


if __name__ == "__main__":
    typer.run(main)
