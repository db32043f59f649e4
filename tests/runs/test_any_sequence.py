"""Random sequences of changes, through Python and the command line, against a plain model of the shop."""

import random
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from helpers import command
from runs.shop import catalogue, events, holds, saved, served, versions

import ncf_tf
from ncf_tf import Recommender, Run, files

pytestmark = pytest.mark.usefixtures("unoptimised_graphs", "quick_exports")

LOG, ITEMS = events(days=60, users=40, items=30, each_day=20), catalogue(30)
FOLDERS, CUT = ["prod", "staging"], 12
OPTIONS = ["--data", "log.csv", "--model", "popularity", "--baselines", "popularity"]


@dataclass
class Facts:
    """What a run or a folder has been told. Of two words on one thing, the later stands."""

    erased: frozenset = frozenset()
    words: dict = field(default_factory=dict)
    """By ("rule" or "stock", item): when it was said, and whether it bars the item."""

    def __or__(self, other):
        both = {
            key: max(side.words.get(key, (0,)) for side in (self, other)) for key in self.words | other.words
        }
        return Facts(self.erased | other.erased, both)

    @property
    def barred(self):
        return {item for (_, item), (_, bars) in self.words.items() if bars}


@dataclass
class Place:
    """A run, or a folder. A model is known by its name and by how many of the log's rows it has learned."""

    facts: Facts = field(default_factory=Facts)
    model: tuple | None = None
    previous: tuple | None = None
    folders: frozenset = frozenset()
    source: "Place | None" = None
    """For a folder, the run that published last."""


class World:
    def __init__(self, seed):
        self.rng, self.clock, self.seen = random.Random(seed), count(1), Counter()
        self.runs, self.folders = {}, {name: Place() for name in FOLDERS}
        saved(LOG[:400], "log.csv")
        for name in FOLDERS:
            stocked = ["--items", saved(ITEMS, "items.csv"), "--where", "stock=yes"]
            assert command("train", *OPTIONS, *stocked, "--out", f"first-{name}", "--export-dir", name) == 0
            self.publish(f"first-{name}", name, (next(self.clock), 400))

    def publish(self, name, base, model, said=lambda facts: {}):
        run, folder = self.runs.setdefault(name, Place()), self.folders[base]
        facts = run.facts | folder.facts
        facts |= Facts(words={key: (next(self.clock), bars) for key, bars in said(facts).items()})
        run.previous = run.previous if model == run.model else run.model
        news, run.model, folder.model, run.folders = (
            facts.erased - run.facts.erased,
            model,
            model,
            run.folders | {base},
        )
        run.facts, folder.facts, folder.source = facts, facts, run
        if news:
            self.spread(run)

    def spread(self, run):
        """Where the live model holds an erased user, a run that has that model publishes it again."""
        for folder in (self.folders[base] for base in run.folders):
            if run.facts.erased - folder.facts.erased:
                having = [
                    each for each in (run, folder.source) if folder.model in (each.model, each.previous)
                ]
                folder.source, folder.model = (having[0], folder.model) if having else (run, run.model)
                folder.facts |= folder.source.facts | run.facts
            folder.facts |= Facts(run.facts.erased)

    def do(self, words, call, status=0):
        """Make the change by either road. A first attempt may be interrupted, before it has committed."""
        road = self.rng.choice(["command", "python"])
        self.seen[words[0], road] += 1

        def attempt():
            if road == "command":
                return command(*words)
            try:
                call()
            except KeyboardInterrupt:
                return 130
            except ncf_tf.NcfError as error:
                return 3 if isinstance(error, ncf_tf.RefusedError) else 2
            return 0

        if not status and self.rng.random() < 0.3:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(files, "rename", self.interrupting())
                assert attempt() == 130
            self.seen["interrupted"] += 1
            self.check()
        assert attempt() == status, words

    def interrupting(self):
        rename, left = files.rename, [self.rng.randrange(1, 12)]

        def interrupted(source, target):
            left[0] -= 1
            if left[0] == 0 or (left[0] > 0 and (target.name == "run.json" or target.name.isdigit())):
                left[0] = 0
                raise KeyboardInterrupt
            rename(source, target)

        return interrupted

    def train(self, name, base):
        name, rows = self.rng.choice([name, f"run{len(self.runs)}"]), self.rng.choice([CUT, 400, 500])
        name = name if rows > CUT else next(iter(self.runs))
        saved(LOG[:rows] if rows > CUT else LOG[:400].query("user_id < 'C17'"), "log.csv")

        def in_python():
            model = Recommender(ncf_tf.Popularity()).fit(ncf_tf.load("log.csv"))
            model.export(base)
            model.save(name, overwrite=True)
            Run(name, base).export()

        if rows == CUT:
            return self.do(
                ["train", *OPTIONS, "--out", name, "--overwrite", "--export-dir", base], in_python, 3
            )
        self.do(["train", *OPTIONS, "--out", name, "--overwrite", "--export-dir", base], in_python)
        return self.publish(name, base, (next(self.clock), rows))

    def update(self, name, base):
        rows = self.runs[name].model[1] + 20
        saved(LOG[rows - 30 : rows], "night.csv")
        words = ["update", name, "--data", "night.csv", "--export-dir", base, "--keep", 2]
        self.do(words, lambda: Run(name, base, keep=2).update("night.csv"))
        self.publish(name, base, (next(self.clock), rows))

    def stock(self, name, base):
        barred = (self.runs[name].facts | self.folders[base].facts).words
        item = self.rng.choice(ITEMS["item_id"][:6].tolist())
        sold_out = not barred.get(("stock", item), (0, False))[1]
        saved(pd.DataFrame({"item_id": [item], "stock": ["no" if sold_out else "yes"]}), "stock.csv")
        words = ["update", name, "--items", "stock.csv", "--export-dir", base]
        self.do(words, lambda: Run(name, base).update(items="stock.csv"))
        self.publish(name, base, self.runs[name].model, lambda _: {("stock", item): sold_out})

    def rules(self, name, base):
        items = self.rng.sample(ITEMS["item_id"][:9].tolist(), self.rng.choice([1, 2]))
        words = ["export", name, "--exclude", saved("\n".join(items), "never.txt"), "--export-dir", base]
        self.do(words, lambda: Run(name, base).export(exclude=items))

        def said(facts):
            dropped = {key: False for key, (_, bars) in facts.words.items() if key[0] == "rule" and bars}
            return dropped | {("rule", item): True for item in items}

        self.publish(name, base, self.runs[name].model, said)

    def forget(self, name, _):
        run = self.runs[name]
        user = self.rng.choice(sorted(set(LOG["user_id"][:400]) - run.facts.erased))
        self.do(["forget", name, "--user", user], lambda: Run(name).forget(user))
        run.facts |= Facts(frozenset([user]))
        self.spread(run)

    def rollback(self, name, base):
        run = self.runs[name]
        self.do(["rollback", name, "--export-dir", base], Run(name, base).rollback, 0 if run.previous else 2)
        if run.previous:
            self.publish(name, base, run.previous)
            run.previous = None

    def export(self, name, base):
        self.do(["export", name, "--export-dir", base], Run(name, base).export)
        self.publish(name, base, self.runs[name].model)

    def copy(self, name, _):
        self.runs[str(shutil.copytree(name, f"run{len(self.runs)}"))] = replace(
            self.runs[name], folders=frozenset()
        )
        self.seen["copy"] += 1

    def check(self):
        def learned(place):
            return (~LOG["user_id"][: place.model[1]].isin(place.facts.erased)).sum()

        for name, place in (self.runs | self.folders).items():
            assert not any(holds(name, user) for user in place.facts.erased), name
        for name, folder in self.folders.items():
            assert set(served(name)["items"]) == set(ITEMS["item_id"]) - folder.facts.barred
            assert served(name)["events"] == learned(folder)
            assert not list(Path(name).glob(f"{files.PARTIAL}*")) and versions(name)
        for name, run in self.runs.items():
            model = Recommender.load(name)
            assert len(model.interactions) == learned(run)
            assert (
                set(ITEMS["item_id"])
                - set(model.interactions.all_item_ids[model.rules.eligible(model.interactions)])
                == run.facts.barred
            )


STEPS = ["train", "update", "update", "stock", "rules", "forget", "rollback", "rollback", "export", "copy"]


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_changes(seed):
    world = World(seed)
    for _ in range(60):
        step, name = world.rng.choice(STEPS), world.rng.choice(list(world.runs)[:1] + list(world.runs)[-3:])
        getattr(world, step)(name, world.rng.choice(FOLDERS))
        world.check()
    assert world.seen["interrupted"] and world.seen["copy"] and len(world.seen) >= 11
