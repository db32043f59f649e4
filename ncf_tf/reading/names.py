"""The names that columns and types of event usually have. Each pattern is for a `plain` name."""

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
_ORDERS = "(order|invoice|basket|receipt|bill)"
SESSIONS = f"session{ID}?"
POSITIONS = "position|sequence|seq|step"
"""Times that order one user's events and mean nothing across users."""
CLOCKS = f"{_DEEDS}?time(utc|ms)?"
OTHER_DATES = ".*(birth|dob|release|publi|launch|signup|regist|joined|since|expir|version|phone|mobile).*"
"""Dates of a user or an item, not of an event, and what only looks like a date."""
LAUNCHES = (
    "(?!.*sale).*(launch|release|added|created|listed|introduc|publi|since|first|arriv|available|start).*"
)
"""In a catalogue, the date from which an item could be had."""
PARENTS, PROPERTIES = f"parent(product|item|post)?({ID}|sku|asin)?", "(property|attribute|meta|feature|field)"
CODES = f".*({ID}|categor(y|ies)|type|class|group|brand|zip|department|sku|ean|upc|isbn.*|gtin|barcode)"
LISTS = ".*(tags|labels|keywords|genres|categories|collections|allergens|colou?rs|sizes|ids)"
PATHS = ".*(categor|path|breadcrumb|taxonom).*"
PERSONAL = (
    "(?!.*(city|country|state|region|segment|group|tier|plan|store|club)).*name|tel|mobile|cell|fax|ssn|iban"
    f"|.*(mail|phone|address|street|passw|passport)(line|ord)?{ID}?[0-9]?"
)
LINKS = ".*(image|img|photo|picture|thumbnail)s?(src|url|link|position|alttext)?[0-9]?|.*(url|link)"
NO_FEEDBACK = (
    f"({ID}|(week)?day|dow|hour|week(end)?|month|quarter|year|season|age|gender|sex|price|cost|amount|total"
    "|discount|promo|coupon|tax|vat|store|shop|branch|warehouse|device|mobile|page|position|rank|line|order"
    "|reordered|size|type|tier|group|variant|gift|shipping|payment|installment|verified|helpful)s?"
)
"""Words in the name of a log's column whose small numbers say nothing of what the user thought."""
CIRCUMSTANCES = ".*(country|city|region|locale|language|browser|platform|source|channel|campaign|category).*"
"""What stays the same through a session, and yet is no person."""
_RATINGS = f"(user|{_ITEMS}|star)?ratings?|stars|overall"
_REVIEWS = "(my|reviews?|overall)(rating|stars|score)|userscore|(rating|stars?)(value|score|given)"
_QUANTITIES = "quantity|qty|units|count|(play|view|click|listen|purchase)(s|count)|hours|hoursplayed|playtime"
_TALLIES = (
    "(order|item|line|lineitem)(qty|quantity)|(qty|quantity|units|times)(ordered|sold|bought|purchased|played)"
    "|(n|num|total)(plays|listens|purchases)|playtimeforever|watchtime|(event)?strength"
)
AMOUNTS = (
    f"{_QUANTITIES}|{_TALLIES}|.*(weight|strength|confidence|count|quantity|amount|duration|seconds|minutes)"
)
_CLICKS, _VOTES = "label|(is|was)?(click(ed)?|clk)", "(is)?liked?|thumbsup|votedup"
_VERDICTS = "(up)?vote|thumbs?|like(or)?dislike|recommendation|sentiment|preference|feedback|reaction"
FLAGS = f"{_CLICKS}|{_VOTES}|purchased|bought|watched"
OPINIONS = f"{_RATINGS}|{_REVIEWS}|{_VOTES}|{_VERDICTS}|(is)?(recommended|favou?rited?)"
"""Where such a column has only 0 and 1, a 0 says "I do not like it", not "nothing happened"."""
EVENT_FLAGS = "(is|was)?(disliked?|returned|refunded|cancell?ed|skipped|recommended)|votedup"
"""Columns of yes and no, whose name is the type of event."""
TOTALS = "(grand)?total|all|sum"
MAYBE_NUMBERS = f"{FLAGS}|{_REVIEWS}|{_VERDICTS}|{_TALLIES}|score|weight"

# For each role, patterns from the surest to the least sure. The first that matches any column decides.
PATTERNS = {
    "user": (
        f"{_USERS}{ID}|id{_USERS}|uid",
        _USERS,
        f"{_USERS}(name|email)",
        f"{_OTHER_USERS}{ID}?",
        f"(userpseudo|anonymous|fullvisitor|cookie){ID}",
        "(billing|contact)?email(address)?",
        SESSIONS,
    ),
    "item": (
        f"{_ITEMS}{ID}|id{_ITEMS}|iid",
        f"((line)?{_ITEMS}?sku|asin|isbn|isbn13|ean|upc){ID}?",
        f"{_OTHER_ITEMS}{ID}",
        f"(?!stock|content){_ITEMS}",
        f"(line)?{_ITEMS}(name|title)",
        f"(?!location|place){_OTHER_ITEMS}(name)?|title",
        f"{_ITEMS}s",
    ),
    "time": (
        f"{_DEEDS}?(timestamp|datetime|ts|epoch)(utc|ms)?",
        "unix(review)?time",
        f"{_DEEDS}?date(utc)?|date(of)?{_DEEDS}|{_DEEDS}(at|on)|created",
        CLOCKS,
        POSITIONS,
    ),
    "rating": (_RATINGS, _REVIEWS, _CLICKS, _QUANTITIES, FLAGS, "score", _VERDICTS, _TALLIES, "weight"),
    "event": (
        "(event|action|behaviou?r|interaction|activity|feedback)(type|name)",
        "event|action|behaviou?r",
    ),
    "basket": (
        f"{_ORDERS}(no|nr|num|number|seq)",
        f"{_ORDERS}{ID}|id{_ORDERS}",
        f"(transaction|txn){ID}|invoice|basket",
    ),
    "title": (f"(line)?{_ITEMS}(title|name)", "title", f"{_ITEMS}?description"),
}
MAYBE_EVENTS = "interaction|activity|feedback|reaction|(order|transaction|line)?(status|type|kind)"

_TYPE = f"(order|purchase|post|{_ITEMS})?({{}})(order|post|{_ITEMS})?".format
_APPROVALS = "(like|love|favou?rite|follow|subscribe|save|bookmark|wishlist|recommend)(s|d|ed)?"
_PURCHASES = "purchased?|buy|bought|order|transaction|sale|completed?"
_SALES = (
    "purchase[sd]?|buys?|bought|order(s|ed)?|transactions?|sales?|sold|paid|pay(ment)?|conversions?|convert(ed)?"
    "|book(ed|ings?)|checkout|shipped|delivered|fulfill?ed|rent(al|ed)?|kauf|achat|compra"
)
_DONE = "complete[d]?|placed?|made?|make|submit(ted)?|confirm(ed|ation)?|success(ful)?|created?"
SALES = (
    f"(is)?({_DONE}|e?commerce|inapp|online|offline|store|{_ITEMS})?({_SALES})({_DONE}|event|now|{_ITEMS})?"
)
"""Types of event that are a purchase. A bare `checkout` is one only where no other is."""
AFTER_SALES = "play(ed)?|install(ed)?|download(ed)?|review(ed)?|rat(ed?|ing)|complete[d]?|renew(al|ed)?|"
"""Types that follow a purchase, and so are no weaker than it."""
# The first that fits decides, so that "not returned" and "view return policy" are no returns.
_KINDS = {
    "dislike": _TYPE(
        f"(is|was)?(dis|un|(do)?not(is|was)?|removed?(from)?)({_APPROVALS}|votedup|interested)|negative"
        "|(thumbs?|voted?)?down(voted?)?|hated?|hide|hidden|block(ed)?|swiped?left"
    ),
    "neither": "(?!not).*(impression|skip).*|.*(remov.*cart|cart.*remov).*|"
    + _TYPE("shown|exposure|(no|not|un)click(ed)?|viewitemlist|list(viewed|view)|removed?"),
    "": "no[nt].*|.*(view|visit|policy|partial|returning|able|denied|rejected).*",
    "return": ".*(refund|return|cancel|chargeback).*",
    "like": _TYPE(f"(is|was)?{_APPROVALS}|{_PURCHASES}|positive|(thumbs?|voted?)?up(voted?)?|swiped?right"),
}
_YES, _NO = "yes|y|true|t|x|ja|oui|s[ií]|wahr|vrai", "no|n|false|f|nein|non|falsch|faux|neutral"
_THUMBS = str.maketrans({"\N{THUMBS UP SIGN}": "up", "\N{THUMBS DOWN SIGN}": "down"})


def plain(name: str) -> str:
    """A name without letter case, spaces, punctuation or a type, such as RecBole's `:token` or `.$oid`."""
    name = unicodedata.normalize("NFKC", name).strip().casefold().translate(_THUMBS)
    return re.sub(r":(token|float)(_seq)?$|\.\$\w+$|[\W_]", "", name)


def in_digits(word: str) -> str:
    """A rating in words, such as yes, thumbs down or 4 stars, as a number. Anything else as it is."""
    if stars := re.fullmatch(r"([0-9.,]+) ?(stars?|(/|out of) ?5( stars)?)", word, re.IGNORECASE):
        return stars[1]
    if re.fullmatch(f"{_YES}|{_NO}", word, re.IGNORECASE):
        return "1" if re.fullmatch(_YES, word, re.IGNORECASE) else "0"
    return {"like": "1", "dislike": "-1"}.get(kind_of(word), word)


def kind_of(word: str) -> str:
    """What a type of event says: like, dislike, return, neither, or "" for no opinion, as with a view."""
    return next((kind for kind, pattern in _KINDS.items() if is_named(word, pattern)), "")


@lru_cache(maxsize=4096)
def is_named(name: str, pattern: str) -> bool:
    """Whether the `plain` name fits the pattern as a whole."""
    return len(name) < 100 and re.fullmatch(pattern, plain(name)) is not None


def recognise(role: str, names: list[str]) -> list[int]:
    """The positions of the names that best suit a role."""
    tiers = ([at for at, name in enumerate(names) if is_named(name, pattern)] for pattern in PATTERNS[role])
    return next(filter(None, tiers), [])
