"""The names that logs usually give their columns."""

import re

_ID = "(id|ids|idx|uuid|no|nr|num|number|key|code|ref)"
_USERS = "(user|customer|cust|visitor|member|client|account|reviewer|buyer|shopper|listener|player|reader)"
_ITEMS = "(item|product|prod|stock|movie|film|article|book|track|song|game|video|anime|recipe|content|course)"
_OTHER_ITEMS = "(artist|album|business|venue|location|place|post|news|listing|variant|app)"
_DEEDS = (
    "(event|order|invoice|purchase|transaction|review|unixreview|rating|interaction|click|view|visit|sale"
    "|action|checkin|unix|created|rated|ordered|purchased|viewed|clicked|played|watched|occurred)"
)
POSITIONS = "position|sequence|seq|step"
"""Times that order one user's events and mean nothing across users."""
QUANTITIES = "quantity|qty|units|count|(play|view|click|listen|purchase)(s|count)|hours|hoursplayed|playtime"
FLAGS = "label|click|clicked|like|liked|purchased|bought|watched"

# For each role, patterns from the surest to the least sure. The first that matches any column decides.
PATTERNS = {
    "user": (f"{_USERS}{_ID}|id{_USERS}|uid", _USERS, f"{_USERS}(name|email)", f"session{_ID}?"),
    "item": (
        f"{_ITEMS}{_ID}|id{_ITEMS}|iid",
        f"({_ITEMS}?sku|asin|isbn|isbn13|ean|upc){_ID}?",
        f"{_OTHER_ITEMS}{_ID}",
        f"(?!stock|content){_ITEMS}",
        f"{_ITEMS}(name|title)",
        f"(?!location|place){_OTHER_ITEMS}(name)?|title",
    ),
    "time": (
        f"{_DEEDS}?(timestamp|datetime|ts|epoch)(utc|ms)?",
        "unix(review)?time",
        f"{_DEEDS}?date(utc)?|date(of)?{_DEEDS}|{_DEEDS}(at|on)|created",
        f"{_DEEDS}?time(utc|ms)?",
        POSITIONS,
    ),
    "rating": (f"(user|{_ITEMS}|star)?ratings?|stars|overall", QUANTITIES, "score", FLAGS),
    "event": ("(event|action|behaviou?r|interaction|activity)(type|name)", "event|action|behaviou?r"),
    "title": (f"{_ITEMS}(title|name)", "title", f"{_ITEMS}?description"),
}


def plain(name: str) -> str:
    """A name without letter case, spaces, punctuation or a RecBole type such as `:token`."""
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().casefold())


def is_named(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, plain(name)) is not None


def recognise(role: str, names: list[str]) -> list[int]:
    """The positions of the names that best suit a role."""
    for pattern in PATTERNS[role]:
        if found := [place for place, name in enumerate(names) if is_named(name, pattern)]:
            return found
    return []
