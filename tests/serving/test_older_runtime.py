"""An older TensorFlow gives the library's answers."""

import pytest
from helpers import slow_but
from serving.exports import AWKWARD_IDS, CASES, USERS, request
from serving.older_runtime import assert_same_on_the_older_runtime

MIXED = request(
    {"user_id": "has_c", "allow": ["a", "b", "c"], "deny": ["b"]},
    {"user_id": "u1", "k": 60, "history": ["a", "i1", "a", "i0"]},
    {"k": 4, "history": ["é", "unknown", "i3"]},
    {"user_id": "unknown", "k": 0},
    {"deny": ["i0"]},
)
REQUESTS = [
    ("serving_default", {"user_id": [*USERS, "unknown"]}),
    # Enough users for a deep head to take them in blocks.
    ("serving_default", {"user_id": USERS * 15}),
    ("recommend", MIXED),
    ("recommend", request({"user_id": "007"})),
    (
        "recommend",
        {"user_id": ["u1", ""], "k": [3, 3], "history": ["", "i3\na"], "allow": [""] * 2, "deny": ["i0", ""]},
    ),
    ("score", {"user_id": [*AWKWARD_IDS, "unknown", "u1"], "item_id": [*AWKWARD_IDS, "a", "unknown"]}),
    ("similar_items", {"item_id": ["é", "unknown", "a"], "k": [3, 3, 60]}),
]


@pytest.mark.parametrize("case", slow_but([("neumf", False), ("dmf", False), ("history", True)], CASES))
def test_the_c_api_gives_the_librarys_answers(serve, case):
    assert_same_on_the_older_runtime(serve(*case), REQUESTS)
