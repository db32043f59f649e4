"""An environment for each peer, since their requirements clash with ours."""

import sys
from pathlib import Path

from benchmarks.processes import run

REQUIREMENTS = {
    # RecBole uses names that NumPy 2 removed, and assignments that pandas 3 ignores.
    "recbole": ["recbole==1.2.1", "torch==2.13.0", "numpy<2", "pandas<3"],
    "cornac": ["cornac==3.0.1", "torch==2.13.0"],
}


def python_for(side: str, peers: Path) -> Path:
    """Return the interpreter that runs a side, installing the side first if need be."""
    if side not in REQUIREMENTS:
        return Path(sys.executable)
    home = peers.resolve() / side
    python, record, wanted = home / "bin" / "python", home / "installed.txt", "\n".join(REQUIREMENTS[side])
    if not record.exists() or record.read_text() != wanted:
        print(f"Installing {side} into {home}", file=sys.stderr)
        if not python.exists():
            run([sys.executable, "-m", "venv", home])
        run([python, "-m", "pip", "install", *REQUIREMENTS[side]])
        record.write_text(wanted)
    return python
