"""A matrix, or a line of items for each user, gives the same events as a log."""

import pandas as pd
import pytest
from scipy import sparse

from ncf_tf import DataError, load

EVENTS = [("0", "1", 5), ("0", "3", 4), ("1", "0", 3), ("2", "1", 1), ("2", "2", 4)]
PIVOT = pd.DataFrame(EVENTS, columns=["who", "what", "r"]).pivot(index="who", columns="what", values="r")


def test_a_sparse_matrix(tmp_path, events):
    matrix = sparse.csr_matrix(PIVOT.fillna(0))
    sparse.save_npz(tmp_path / "log.npz", matrix)
    for source in (matrix, sparse.coo_array(matrix), tmp_path / "log.npz"):
        assert events(load(source)) == EVENTS


def test_the_first_row_of_a_matrix_is_a_user_however_busy():
    assert len(load(sparse.csr_array([[1] * 9, [1] + [0] * 8]))) == 10


def test_a_user_by_item_table(saved, tmp_path, events):
    PIVOT.to_excel(tmp_path / "log.xlsx")
    files = [saved(PIVOT.to_csv()), saved(PIVOT.fillna(0).to_csv(index_label=""), "zeros.csv")]
    files.append(saved(PIVOT.assign(Total=9).T.assign(All=9).T.to_csv(), "totals.csv"))
    for source in (PIVOT, PIVOT.reset_index(drop=True), PIVOT.reset_index(), tmp_path / "log.xlsx", *files):
        assert events(load(source, layout="matrix")) == EVENTS
    with pytest.raises(DataError, match="--layout matrix"):
        load(files[0])
    with pytest.raises(DataError, match="each item once"):
        load(saved("a,5,5\nb,1,2\n"), layout="matrix")


@pytest.mark.parametrize("separator", [" ", "\t", ",", ", "])
@pytest.mark.parametrize("top", ["", "user_id items\n"])
def test_a_line_of_items_for_each_user(separator, top, saved, events):
    path = saved(f"{top}0 1 3\n1 0\n\n2 1 2 17 40\n3\n".replace(" ", separator))
    with pytest.raises(DataError, match="--layout lists"):
        load(path)
    assert events(load(path, layout="lists")) == sorted(
        [row[:2] for row in EVENTS] + [("2", "17"), ("2", "40")]
    )


@pytest.mark.parametrize("text", ["a\tx y\nb\ty z\n", "a\tx,y\nb\ty,z\n", "a: x y\nb: y z\n"])
def test_the_user_may_be_set_off_by_another_mark(text, saved, events):
    assert events(load(saved(text), layout="lists")) == [("a", "x"), ("a", "y"), ("b", "y"), ("b", "z")]


@pytest.mark.parametrize("text", ['"A","B"\n"ann",1,NA\n"bob",NA,1\n', "name,A,B\nann,x,\nbob,,X\n"])
def test_a_matrix_from_r_or_with_crosses(text, saved, events):
    assert events(load(saved(text), layout="matrix")) == [("ann", "A", 1), ("bob", "B", 1)]
