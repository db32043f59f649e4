"""Which events count as success, which are evidence, and orders."""

import numpy as np
import pandas as pd
import pytest
from helpers import clicks

import ncf_tf
from ncf_tf.evaluation.validation import ValidationSplit


def events(*types, column="event"):
    rows = [(f"u{n % 3}", f"i{n}", n, kind) for n, kind in enumerate(types * 3)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", column])


@pytest.mark.parametrize(
    ("types", "targets"),
    [
        (("view", "addtocart", "transaction"), ("transaction",)),
        (("pv", "cart", "fav", "BUY"), ("buy",)),
        (("clicks", "carts", "orders"), ("orders",)),
        (("Product Viewed", "Checkout Started", "Order Completed"), ("order completed",)),
        (("view_item", "begin_checkout", "purchase", "refund"), ("purchase",)),
        (("detail-page-view", "purchase-complete"), ("purchase-complete",)),
        (("view", "checkout"), ("checkout",)),
        (("view", "checkout", "purchase"), ("purchase",)),
        (("purchase", "play"), ()),
        (("purchase", "refund", "impression"), ()),
        (("view", "like"), ()),
    ],
)
def test_purchases_are_the_default_beside_weaker_events(types, targets):
    log = ncf_tf.load(events(*types))
    assert log.targets == targets
    assert any("The target is" in note for note in log.summary()["notes"]) == bool(targets)


def test_the_states_of_an_order_are_no_looks():
    assert ncf_tf.load(events("delivered", "pending", "cancelled", column="order_status")).targets == ()


def test_targets_can_be_named_and_then_hold_for_later_files():
    frame = events("view", "Cart", "purchase")
    assert ncf_tf.load(frame, target="all").targets == ()
    log = ncf_tf.load(frame, target=["purchase", "CART"])
    assert log.targets == ncf_tf.load(events("view"), like=log).targets == ("cart", "purchase")
    with pytest.raises(ncf_tf.NcfError, match="cannot change"):
        ncf_tf.load(frame, like=log, target="view")
    with pytest.raises(ncf_tf.NcfError, match=r"cannot be 'buy'.*'purchase'"):
        ncf_tf.load(frame, target="buy")
    with pytest.raises(ncf_tf.NcfError, match="needs event types"):
        ncf_tf.load(frame, target="purchase", event="none")


def test_a_type_is_worth_how_often_a_target_follows_it():
    rows = [(u, i, 1, "aa" if i < 3 else "bb") for u in range(100) for i in range(4)]
    rows += [(u, 3, 2, "purchase") for u in range(60)] + [(u, 0, 2, "purchase") for u in range(20)]
    log = ncf_tf.load(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "event"]))
    usual = 81 / 401
    ratio = ((60 + 100 * usual) / 200) / ((20 + 100 * usual) / 400)
    aged = 2 ** -(80 / 480)  # With a half-life of the whole log
    np.testing.assert_allclose(log.histories.looks[:4, -1], aged * np.array([1, 1, 1, ratio]), rtol=1e-3)
    assert log.histories.taken[:4].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("how", ["leave-one-out", "random"])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_split_by_user_holds_out_targets_and_keeps_only_the_looks_before_them(how, repeats):
    train, test = (
        part.to_frame() for part in ncf_tf.split(ncf_tf.load(clicks()), how, allow_repeats=repeats)
    )
    bought = test[test["event"] == "purchase"]
    assert set(bought["user_id"]) == set(clicks().query("event == 'purchase'")["user_id"])
    earlier = train.merge(bought, on=["user_id"] if how == "leave-one-out" else ["user_id", "item_id"])
    assert len(earlier) and (earlier["time_x"] <= earlier["time_y"]).all()


def orders(name="order_id", label="{}".format):
    """Each order has three lines, a second apart. Items 0 and 1 come together, and so do 2 and 3."""
    rows = [
        (f"u{n % 20}", f"i{item}", label(1000 + n), 10 * n + line)
        for n in range(95)
        for line, item in enumerate([n % 2 * 2, n % 2 * 2 + 1, 4 + n])
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", name, "timestamp"])


@pytest.mark.parametrize("how", ["time", "leave-one-out", "random"])
@pytest.mark.parametrize("name", ["order_id", "InvoiceNo", "Basket ID", "Order Number"])
def test_a_test_basket_is_held_out_whole(how, name):
    train, test = ncf_tf.split(ncf_tf.load(orders(name)), how)
    assert len(test) and set(test.to_frame().groupby("basket").size()) == {3}
    assert not set(train.baskets) & set(test.baskets)


@pytest.mark.parametrize("label", ["{}", "{}.0", "#{}", "INV-{}"])
def test_an_orders_number_is_its_time_where_there_is_none(label):
    frame = orders(label=label.format).drop(columns="timestamp").sample(frac=1, random_state=0)
    train, test = ncf_tf.split(ncf_tf.load(frame))
    assert (train.times.min(), test.times.max()) == (1000, 1094) and train.times.max() < test.times.min()
    assert ncf_tf.load(frame, time="none").times is None and ncf_tf.load(frame, basket="none").times is None


def test_orders_of_two_series_are_on_no_one_clock():
    frame = orders(label=lambda n: f"WEB-{n}" if n % 2 else f"POS-{n}").drop(columns="timestamp")
    assert ncf_tf.load(frame).times is None
    web = ncf_tf.load(frame[frame["order_id"].str.startswith("WEB")])
    with pytest.raises(ncf_tf.NcfError, match="none of that series"):
        ncf_tf.data.combine(web, ncf_tf.load(frame[:3], like=web))


def test_a_placeholder_or_an_id_of_each_row_is_no_order():
    frame = orders().assign(order_id=lambda f: f["order_id"].where(f.index % 3 > 0, "0"))
    train, test = ncf_tf.split(ncf_tf.load(frame))
    assert train.times.max() < test.times.min() + 3
    assert ncf_tf.load(orders("transaction_id").assign(transaction_id=range(285))).baskets is None


def test_an_order_across_the_cut_leaves_validation_in_the_future():
    frame = orders().assign(timestamp=lambda f: f.index // 3 + f.index % 3 * 5)
    assert ValidationSplit.from_log(ncf_tf.load(frame), 0, True).validation_stats.is_future


def test_an_empty_type_is_no_target():
    assert ncf_tf.load(events("view", "", "purchase")).is_target.sum() == 3


def test_what_is_bought_together_goes_by_orders_and_not_by_days():
    # A user's two orders share a day.
    frame = orders(label="x{:x}y".format).assign(
        user_id=lambda f: f.index // 6, timestamp=lambda f: f.index // 6
    )

    def companions(**options):
        model = ncf_tf.Recommender(ncf_tf.Popularity()).fit(ncf_tf.load(frame, **options))
        return set(model.similar("i0", together=True)["item_id"])

    assert companions() == {"i1"} and companions(basket="none") == {"i1", "i2", "i3"}
