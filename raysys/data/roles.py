"""Which header of a table holds which role."""

import re
from collections.abc import Iterator, Sequence

from raysys.config import ReadSettings, Role
from raysys.data.columns import EMBEDDING, ITEM, QUANTITY, QUERY, RATING, TEXT, TIME, TYPE, USER, WEIGHT, listed, plain

POSITION = "position"  # an order, in place of a time
EVENTS = ("event", "action", "interaction", "behavior", "behaviour", "activity", "feedback", "engagement")
# Each tier is tried only when no header is the role's own name, or in an earlier tier.
ALIASES: dict[Role, list[list[str]]] = {
    USER: [["user", "uid", "customerid", "visitorid", "memberid"], ["reviewerid"]],
    ITEM: [["item", "movieid", "productid", "articleid", "docid", "sku"], ["stockcode"]],
    RATING: [["ratings", "stars"], ["overall", "userrating", "starrating", "bookrating", "reviewscore"]],
    QUANTITY: [["qty", "units", "quantityordered", "orderquantity", "orderqty", "lineitemquantity"]],
    TYPE: [["eventtype", "event", "action"], [event + end for event in EVENTS for end in ("type", "name", "kind")]],
    TIME: [
        ["time", "datetime", "date", "eventtime", "createdat"],
        ["eventtimestamp", "invoicedate", "orderdate", "unixreviewtime"],
        [POSITION],
    ],
    QUERY: [[TEXT]],
    EMBEDDING: [["vector", "factors"]],
}
# Headers, as words, that may or may not fill a role. To ignore one wrongly would make likes of dislikes or of nothing.
DOUBTFUL: dict[Role, tuple[str, str]] = {
    RATING: (r"(.* )?(\w*rating|ratings|score|stars?|vote|grade|liked?|thumbs|thumbs up|recommended)", "ratings"),
    WEIGHT: (
        r"((is|has|was) )?(click|clicked|purchased|bought|converted|watched|viewed|played|label|target)",
        "0 for rows that are no likes",
    ),
    QUANTITY: (r"(.* )?(quantity|qty)( .*)?", "quantities, which are negative for returns"),
    TYPE: (
        rf"({'|'.join(EVENTS)}|kind|verb|(order )?status|(transaction|order) type|"
        r"(is )?(cancell?ed|returned|return|refunded|disliked?|skipped))",
        "types of event, such as dislikes or returns",
    ),
}


def candidates(headers: Sequence[str], role: Role, options: ReadSettings, *, sole_id: bool = False) -> list[int]:
    """Positions of the headers that best fit a role. In a table with one id column, that may be called `id`."""
    chosen = options.column_for(role)
    if chosen == "":
        return []
    if chosen is not None and headers.count(chosen) == 1:
        return [headers.index(chosen)]
    tiers = [[plain(chosen)]] if chosen else []
    tiers += [[plain(role)], *ALIASES.get(role, []), ["id"] if sole_id else []]
    matches = ([place for place, header in enumerate(headers) if plain(header) in tier] for tier in tiers)
    return next(filter(None, matches), [])


def assign_roles(
    own: Sequence[str],
    folders: Sequence[str],
    required: Sequence[Role],
    optional: Sequence[Role],
    options: ReadSettings,
) -> tuple[dict[int, Role], list[str]]:
    """The role of each recognised header, by position among a file's own and then its folders'; and any problems.

    A folder fills a role only if the file does not, or if it was named for it.
    """
    headers, causes = [*own, *folders], []
    roles: dict[int, Role] = {}
    # A column that was named for one role is not free for another.
    for role in sorted((*required, *optional), key=lambda role: not options.column_for(role)):
        free = ["" if place in roles else header for place, header in enumerate(headers)]
        sole_id = {USER, ITEM} & set(required) == {role}
        places = candidates(free, role, options, sole_id=sole_id)
        if plain(options.column_for(role) or "") not in map(plain, folders):
            places = candidates(free[: len(own)], role, options) or places
        if len(places) == 1:
            roles[places[0]] = role
        elif places:
            names = " and ".join(f"'{headers[place]}'" for place in places)
            causes.append(f"{names} could each be {role}; choose one with --column {role}=NAME")
        elif role in required or options.columns.get(role):
            causes.append(
                f"no {options.columns.get(role) or role} column among {listed(headers)}; "
                f"name it with --column {role}=NAME, or pass --header if the file has no header row"
            )
    unfilled = [role for role in optional if role not in roles.values() and options.column_for(role) is None]
    unused = [header for place, header in enumerate(headers) if place not in roles]
    return roles, [*causes, *_doubts(unused, [role for role in unfilled if not candidates(unused, role, options)])]


def _doubts(unused: Sequence[str], unfilled: Sequence[Role]) -> Iterator[str]:
    for role in (role for role in unfilled if role in DOUBTFUL):
        pattern, meaning = DOUBTFUL[role]
        if found := [header for header in unused if re.fullmatch(pattern, _words(header))]:
            name = found[0] if re.fullmatch(r"[\w.-]+", found[0]) else repr(found[0])
            yield (
                f"column {listed(found)} may hold {meaning}; "
                f"read it with --column {role}={name}, or ignore it with --column {role}="
            )


def _words(header: str) -> str:
    """`isClicked` and `IS_CLICKED` are both `is clicked`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))).casefold()
