"""The names that logs usually give their columns and their types of event."""

import re
import unicodedata
from functools import lru_cache

ID = "(id|ids|idx|uuid|no|nr|num|number|key|code|ref)"
_USERS = "(user|customer|cust|visitor|member|client|account|reviewer|buyer|shopper|listener|player|reader)"
_OTHER_USERS = "(person|household|subscriber|viewer|student|learner|patron|guest|consumer|profile)"
_ITEMS = "(item|product|prod|stock|movie|film|article|book|track|song|game|video|anime|recipe|content|course)"
_OTHER_ITEMS = "(artist|album|business|venue|location|place|post|news|listing|variant|app)"
_DEEDS = (
    "(event|order|invoice|purchase|transaction|review|unixreview|rating|interaction|click|view|visit|sale"
    "|action|checkin|unix|created|rated|ordered|purchased|viewed|clicked|played|watched|occurred)"
)
SESSIONS = f"session{ID}?"
POSITIONS = "position|sequence|seq|step"
"""Times that order one user's events and mean nothing across users."""
CLOCKS = f"{_DEEDS}?time(utc|ms)?"
OTHER_DATES = ".*(birth|dob|release|publi|launch|signup|regist|joined|since|expir).*"
"""Dates of a user or an item, not of an event."""
_RATINGS = f"(user|{_ITEMS}|star)?ratings?|stars|overall"
_QUANTITIES = "quantity|qty|units|count|(play|view|click|listen|purchase)(s|count)|hours|hoursplayed|playtime"
AMOUNTS = f"{_QUANTITIES}|.*(weight|strength|confidence|count|quantity|amount|duration|seconds|minutes)"
_CLICKS, _VOTES = "label|(is|was)?click(ed)?", "(is)?liked?|thumbsup|votedup"
FLAGS = f"{_CLICKS}|{_VOTES}|purchased|bought|watched"
OPINIONS = f"{_RATINGS}|{_VOTES}|(is)?(recommended|favou?rited?)|vote"
"""Where such a column has only 0 and 1, a 0 says "I do not like it", not "nothing happened"."""
TOTALS = "(grand)?total|all|sum"
MAYBE_NUMBERS = f"{FLAGS}|score|weight"

# For each role, patterns from the surest to the least sure. The first that matches any column decides.
PATTERNS = {
    "user": (
        *(f"{_USERS}{ID}|id{_USERS}|uid", _USERS, f"{_USERS}(name|email)", f"{_OTHER_USERS}{ID}?"),
        *(f"(userpseudo|anonymous|fullvisitor|cookie){ID}", SESSIONS),
    ),
    "item": (
        *(
            f"{_ITEMS}{ID}|id{_ITEMS}|iid",
            f"({_ITEMS}?sku|asin|isbn|isbn13|ean|upc){ID}?",
            f"{_OTHER_ITEMS}{ID}",
        ),
        *(f"(?!stock|content){_ITEMS}", f"{_ITEMS}(name|title)"),
        *(f"(?!location|place){_OTHER_ITEMS}(name)?|title", f"{_ITEMS}s"),
    ),
    "time": (
        *(f"{_DEEDS}?(timestamp|datetime|ts|epoch)(utc|ms)?", "unix(review)?time"),
        *(f"{_DEEDS}?date(utc)?|date(of)?{_DEEDS}|{_DEEDS}(at|on)|created", CLOCKS, POSITIONS),
    ),
    "rating": (_RATINGS, _CLICKS, _QUANTITIES, FLAGS, "score", "weight"),
    "event": (
        "(event|action|behaviou?r|interaction|activity|feedback)(type|name)",
        "event|action|behaviou?r",
    ),
    "title": (f"{_ITEMS}(title|name)", "title", f"{_ITEMS}?description"),
}
MAYBE_EVENTS = "interaction|activity|feedback|reaction|(order|transaction|line)?(status|type|kind)"

_TYPE = f"(order|purchase|{_ITEMS})?({{}})(order|{_ITEMS})?".format
_APPROVALS = "(like|love|favou?rite|follow|subscribe|save|bookmark|wishlist)(s|d|ed)?"
LIKES = _TYPE(f"{_APPROVALS}|thumbs?up|upvoted?|purchased?|buy|bought|order|transaction|sale|completed?")
RETURNS = _TYPE("(refund|return|cancell?)(s|ed|ation)?|chargeback")
DISLIKES = _TYPE(
    f"(dis|un|removed?(from)?){_APPROVALS}|thumbs?down|downvoted?|notinterested|hated?|hide|block"
)
NEITHER = _TYPE("impressions?|shown|exposure|(no|not|un)click(ed)?|viewitemlist|skip(ped)?|removefromcart")


def plain(name: str) -> str:
    """A name without letter case, spaces, punctuation or a RecBole type such as `:token`."""
    return re.sub(r":(token|float)$|[\W_]", "", unicodedata.normalize("NFKC", name).strip().casefold())


@lru_cache(maxsize=4096)
def is_named(name: str, pattern: str) -> bool:
    return len(name) < 100 and re.fullmatch(pattern, plain(name)) is not None


def recognise(role: str, names: list[str]) -> list[int]:
    """The positions of the names that best suit a role."""
    tiers = ([at for at, name in enumerate(names) if is_named(name, pattern)] for pattern in PATTERNS[role])
    return next(filter(None, tiers), [])
