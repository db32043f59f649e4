"""How well an export serves users whom training never saw, from their history alone.

Each user's latest item is held out. A random share of the users, the visitors, is then left out of training
altogether. Every figure is NDCG@10 for the held-out item among all the items that the user does not have,
from the reloaded export.
"""

import argparse
import tempfile
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf import Interactions, NcfError, Recommender, load, split
from ncf_tf.models import MODELS, NETWORKS, model_named

K = 10
BLOCK = 256
MODEL_OPTIONS = {"factors": int, "layers": int}
TRAINING_OPTIONS = {"epochs": int, "negatives": int, "batch_size": int, "learning_rate": float}


class Case(NamedTuple):
    user: str
    history: list[str]
    """Oldest first."""
    target: str


def cases_of(train: Interactions, test: Interactions, rng: np.random.Generator) -> list[Case]:
    # Shuffled first, so that ids do not settle the order of events with one time, or with none.
    events = train.to_frame().iloc[rng.permutation(len(train))]
    if train.times is not None:
        events = events.sort_values("time", kind="stable")
    histories = {str(user): items.tolist() for user, items in events.groupby("user_id")["item_id"]}
    targets = test.to_frame().groupby("user_id")["item_id"].last()
    return [
        Case(user, histories[user], item)
        for user, item in zip(targets.index, targets, strict=True)
        if user in histories
    ]


def padded(lists: list[list[str]]) -> tf.Tensor:
    width = max(map(len, lists)) + 1
    return tf.constant([ids + [""] * (width - len(ids)) for ids in lists])


def gains(export: Any, cases: list[Case], *, by_id: bool = False, latest: int | None = 0) -> np.ndarray:
    """Each case's NDCG, given the `latest` items, or all for None. The user's other items are denied."""
    found = []
    for start in range(0, len(cases), BLOCK):
        block = cases[start : start + BLOCK]
        reply = export.signatures["recommend"](
            user_id=tf.constant([case.user if by_id else "" for case in block]),
            k=tf.fill([len(block)], K),
            history=padded([case.history[::-1][:latest][::-1] for case in block]),
            allow=tf.fill([len(block), 1], ""),
            deny=padded([case.history for case in block]),
        )
        hits = reply["item_ids"].numpy() == np.array([[case.target.encode()] for case in block], object)
        found.append(hits @ (1 / np.log2(np.arange(K) + 2)))
    return np.concatenate(found)


def exported(name: str, log: Interactions, options: argparse.Namespace) -> Any:
    given = {key: value for key, value in vars(options).items() if value is not None}
    settings = {key: given[key] for key in MODEL_OPTIONS if key in given and key in MODELS[name].model_fields}
    training = {key: given[key] for key in (*TRAINING_OPTIONS, "pretrain") if key in given}
    model = Recommender(model_named(name, **settings), **training).fit(log, seed=options.seed)
    with tempfile.TemporaryDirectory() as base:
        return tf.saved_model.load(str(model.export(base)))


def measure(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(options.seed)
    train, test = split(load(options.data), "leave-one-out", seed=options.seed)
    cases = cases_of(train, test, rng)
    cases = [cases[n] for n in rng.permutation(len(cases))]
    count = max(1, round(len(cases) * options.share))
    visitors, others = cases[:count], cases[count:]
    without = train.take(~train.user_ids.isin([case.user for case in visitors])[train.users])

    known = "The same users, trained on" if options.retrain else f"{len(others):,} other users, trained on"
    print(f"{train.origin.name}: NDCG@{K} ± its standard error, for {count:,} visitors\n")
    print(f"| Model | Popularity | Latest item | Latest 5 | Whole history | {known} |\n|---|" + "---:|" * 5)
    for name in options.models:
        export = exported(name, without, options)
        columns = [gains(export, visitors, latest=latest) for latest in (0, 1, 5, None)]
        if options.retrain:
            columns.append(gains(exported(name, train, options), visitors, by_id=True))
        else:
            columns.append(gains(export, others, by_id=True))
        cells = " | ".join(f"{c.mean():.4f} ± {c.std() / len(c) ** 0.5:.4f}" for c in columns)
        print(f"| {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo", help="any source that `ncf-tf train` reads")
    parser.add_argument(
        "--models", nargs="+", choices=list(MODELS), default=[model.name for model in NETWORKS]
    )
    parser.add_argument("--share", type=float, default=0.2, help="of the users who are visitors")
    parser.add_argument("--retrain", action="store_true", help="train again with the visitors, to compare")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pretrain", action=argparse.BooleanOptionalAction)
    for name, kind in (MODEL_OPTIONS | TRAINING_OPTIONS).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help="as for `ncf-tf train`")
    options = parser.parse_args()
    if not 0 < options.share <= 0.5:
        parser.error(f"--share must be above 0 and at most 0.5, not {options.share}")
    try:
        measure(options)
    except NcfError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
