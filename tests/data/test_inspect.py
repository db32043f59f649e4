"""`ncf-tf inspect`, and what the command line does with its output."""

import io
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import command

from ncf_tf.cli.output import stream_csv

LOG = "who,sku,stars,when\n" + "".join(
    f"c{n % 4},s{n % 7},{1 + n % 5},2024-01-{n + 1:02}\n" for n in range(20)
)
LOG += ",s1,5,2024-01-21\nc1,s\x1b[2J,5,2024-01-02\n"


def test_it_shows_the_reading_and_a_command_that_repeats_it(saved, capsys):
    saved(LOG, "my log.csv")
    options = ["--user-col", "who", "--no-quotes", "--min-item-events", "1", "--missing-id", "(not set)"]
    assert command("inspect", "my log.csv", *options) == 0
    shown = capsys.readouterr().out
    for text in (
        "22 rows read; 13 interactions, 8 disliked, 4 users, 8 items",
        "1 dropped: no user",
        "Ratings of 2.5 or less are dislikes",
        "user    who    'c0', 'c1'",
        "2024-01-01 00:00:00 to 2024-01-20 00:00:00",
        "1 (4), 2 (4), 3 (4), 4 (4), 5 (5)",
        "Heaviest users, by rows: 'c1' (6), 'c0' (5)",
        "Split: time. 19 rows to learn from; 2 to test on, from 2024-01-19",
    ):
        assert text in shown
    assert "\x1b" not in shown
    expected = "ncf-tf train --data 'my log.csv' --user-col who --missing-id '(not set)' --no-quotes"
    assert shlex.split(shown.splitlines()[-1]) == shlex.split(expected)


def test_it_gives_the_true_reason_why_a_log_is_too_small(saved, capsys):
    assert command("inspect", saved("user,item\na,x\na,y\nb,z\nb,w\n")) == 0
    assert "once its test rows are held out, has no user with two items" in capsys.readouterr().out


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_it_needs_no_tensorflow_and_a_full_disk_is_one_message():
    code = "import sys; sys.modules['tensorflow'] = None; from ncf_tf.cli.app import main; main()"
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-c", code, "inspect", "demo"], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"No space left on device" in done.stderr


@pytest.mark.parametrize("terminal", [True, False])
def test_ids_keep_their_escape_codes_only_in_a_file(terminal):
    output = type("Output", (io.StringIO,), {"isatty": lambda _: terminal})()
    stream_csv([pd.DataFrame({"item_id": ["a\x1b[2J"]})], output)
    assert ("\x1b" in output.getvalue()) != terminal
