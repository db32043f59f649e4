"""Whatever is done with two logs, a folder serves only its own data and never loses its live version."""

import random
import shutil
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import clubs, command

from ncf_tf import Recommender
from ncf_tf.jobs import train as job
from ncf_tf.runs import folder as run_folder

# The two use the same ids over the same months, so only their events tell them apart.
LOGS = {
    name: clubs(users=30, items=200, events=20, seed=seed).drop(columns="rating").sort_values("timestamp")
    for seed, name in enumerate(["shop", "books"])
}
CUT, EXTRACT = 50, 15


@dataclass(frozen=True)
class Run:
    log: str
    events: int
    before_update: int | None = None
    home: Path | None = None
    originals_home: Path | None = None


class World:
    """What should be true, kept apart from what the product records."""

    def __init__(self, seed):
        self.rng, self.runs, self.owners, self.seen = random.Random(seed), {}, {}, Counter()

    def versions(self):
        return {marker.parents[1] for marker in Path().glob("s*/*/[0-9]*/assets.extra/ncf_tf.json")}

    def publish(self, run, *arguments, may_refuse=False):
        """Run a command with random publishing options. Return the folder that it published in, if any."""
        named = self.rng.choice([None, None, None, Path("served/a"), Path("served/b")])
        keep = self.rng.choice([None, 1, 2])
        options = ["--export-dir", named] * bool(named) + ["--keep", keep] * bool(keep)
        before = self.versions()
        status = command(*arguments, *options)
        after, foreign = self.versions(), self.owners.get(named, run.log) != run.log
        self.seen[arguments[0], status] += 1
        if status:
            assert status == 3 and after == before and (foreign or may_refuse)
            return None
        (new,) = after - before
        base = new.parent
        assert self.owners.setdefault(base, run.log) == run.log
        assert base == (named or run.home or base) and (named or base != run.originals_home)
        old = sorted((each for each in before if each.parent == base), key=lambda each: int(each.name))
        assert all(int(each.name) < int(new.name) for each in old)
        assert before - after == set([*old, new][:-keep] if keep else [])
        return base, bool(named)

    def train(self):
        log, events = self.rng.choice(list(LOGS)), self.rng.choice([CUT, 200, 250, 300])
        name = self.rng.choice([f"run{len(self.runs)}"] * 2 + list(self.runs)[:1])
        old = self.runs.get(name, Run(log, 0))
        run = Run(log, events, None, old.home if old.log == log else None, old.originals_home)
        LOGS[log][:events].to_csv("log.csv", index=False)
        state = Path(name, "run.json").read_text() if name in self.runs else None
        options = ["--data", "log.csv", "--split", "random", "--out", name, "--overwrite"]
        options += ["--model", "popularity", "--baselines", "popularity"]
        done = self.publish(run, "train", *options, may_refuse=events == CUT)
        if Path(name, "run.json").exists() and Path(name, "run.json").read_text() != state:
            self.runs[name] = Run(log, events, home=done[0] if done else None)

    def update(self, name, run):
        LOGS[run.log][run.events : run.events + EXTRACT].to_csv("new.csv", index=False)
        if self.use(name, "update", "--data", "new.csv"):
            self.runs[name] = replace(self.runs[name], events=run.events + EXTRACT, before_update=run.events)

    def rollback(self, name, run):
        if run.before_update is None:
            assert command("rollback", name) == 2
            return
        self.runs[name] = replace(run, home=None, originals_home=None)  # It follows the update.
        undone = self.use(name, "rollback", adopts=False)
        self.runs[name] = replace(run, events=run.before_update, before_update=None) if undone else run

    def export(self, name, run):
        self.use(name, "export")

    def copy(self, name, run):
        copy = str(shutil.copytree(name, f"run{len(self.runs)}"))
        self.runs[copy] = replace(run, home=None, originals_home=run.home)

    def use(self, name, verb, *options, adopts=True):
        run = self.runs[name]
        done = self.publish(run, verb, name, *options, may_refuse=run.events < 200)
        if done and adopts and not done[1]:
            self.runs[name] = replace(run, home=done[0])
        return done

    def step(self):
        if not self.runs or self.rng.random() < 0.25:
            return self.train()
        name = self.rng.choice(list(self.runs))
        undoing = [self.rollback] * (4 if self.runs[name].before_update else 1)
        self.rng.choice([self.update, self.update, self.export, self.copy, *undoing])(name, self.runs[name])
        assert len(run_folder.read(Path(name)).log) == self.runs[name].events
        return None


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_commands(seed, stub_exports, monkeypatch):
    monkeypatch.setattr(job, "report", lambda *_: "")
    monkeypatch.setattr(
        Recommender,
        "ranker_for_many",
        lambda m: SimpleNamespace(log=m.interactions, offers=bool, search=None),
    )
    monkeypatch.setattr(Recommender, "write_results", lambda *_: None)
    world = World(seed)
    for _ in range(50):
        world.step()
    assert all(world.seen[verb, 0] for verb in ("train", "update", "export", "rollback"))
    assert set(world.owners.values()) == set(LOGS) and any(status for _, status in world.seen)
