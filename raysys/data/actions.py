"""What kind of thing a user did to an item, and how much each type of event weighs."""

from collections.abc import Mapping
from enum import IntEnum

from raysys.data.columns import plain


class Action(IntEnum):
    """Model folders store these numbers."""

    VIEW = 0
    SKIP = 1
    CART = 2
    UNCART = 3
    PURCHASE = 4
    RETURN = 5
    LIKE = 6
    DISLIKE = 7


CLICKS = ("view", "click", "play", "read", "watch", "listen")
PURCHASES = ("purchase", "buy", "order", "transaction")
UNCART = "removefromcart"
TYPES: dict[str, tuple[Action, float]] = {
    **dict.fromkeys(["dislike", "thumbsdown", "hide"], (Action.DISLIKE, -1.0)),
    **dict.fromkeys(["return", "refund"], (Action.RETURN, -1.0)),
    "skip": (Action.SKIP, -1.0),
    "impression": (Action.VIEW, 0.0),
    UNCART: (Action.UNCART, 0.0),
    **dict.fromkeys(CLICKS, (Action.VIEW, 1.0)),
    **dict.fromkeys(["like", "thumbsup", "save", "share", "wishlist"], (Action.LIKE, 2.0)),
    **dict.fromkeys(["cart", "addtocart"], (Action.CART, 2.0)),
    **dict.fromkeys(PURCHASES, (Action.PURCHASE, 4.0)),
}


def type_weights(own: Mapping[str, float]) -> dict[str, float]:
    """By plain name: the built-in weights, under those of `data.types`."""
    return {name: weight for name, (_, weight) in TYPES.items()} | {plain(name): it for name, it in own.items()}


def action_of(name: str | None, weight: float) -> Action:
    """From a type's plain name. One that is not built in, or was given the other sign, goes by its weight."""
    action, usual = TYPES.get(name or "", (None, 0.0))
    if action is not None and (weight > 0, weight < 0) == (usual > 0, usual < 0):
        return action
    if weight < 0:
        return Action.DISLIKE
    return Action.LIKE if weight > 1 else Action.VIEW
