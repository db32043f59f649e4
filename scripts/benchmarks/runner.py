"""Measures one side on one row: SIDE ROW FOLDER LIMITS. The result goes to FOLDER/result.json."""

import json
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.side import Rows
from benchmarks.timing import MEASURES, Limits
from benchmarks.work import ROWS


def main(name: str, row: str, folder: Path, limits: Limits) -> None:
    module, work = import_module(f"benchmarks.{name}_side"), ROWS[row]
    result = MEASURES[work.measure](module.Runner(Rows.load(folder), folder), work, limits)
    (folder / "result.json").write_text(json.dumps(result | {"version": module.VERSION}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), Limits(**json.loads(sys.argv[4])))
