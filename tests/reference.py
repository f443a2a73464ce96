"""The rules of docs/updates.md, written as plainly as they can be, for the product to be compared with."""

WEIGHTS = {"view": 1, "add_to_cart": 2, "like": 2, "purchase": 4}
TYPES = [*WEIGHTS, "skip", "remove_from_cart", "dislike", "return", "impression"]


def weight_of(types):
    """Of one user's events with one item, oldest first: the undamped weight, -1 for a dislike, or 0."""

    def undone(action, by):
        return types.count(by) >= max(1, types.count(action))

    returned, uncarted = undone("purchase", "return"), undone("add_to_cart", "remove_from_cart")
    verdicts = [it for it in types if it in ("like", "dislike", "return" if returned else "purchase")]
    if verdicts and verdicts[-1] in ("dislike", "return"):
        return -1
    if not verdicts and undone("view", "skip") and (uncarted or "add_to_cart" not in types):
        return -1
    weights = WEIGHTS | ({"purchase": 1} if returned else {}) | ({"add_to_cart": 1} if uncarted else {})
    return max((weights.get(it, 0) for it in types), default=0)


def after_post(item, post, now):
    """An item is a dict of its text columns, its attributes and whether it is `listed`."""
    cells = {name: post[name] for name in ("title", "genres") if name in post}
    item = item | cells | post.get("attributes", {})
    if post.get("removed") or (post.get("expires_at") or now) < now:
        return item | {"listed": False}
    return item | {"listed": True} if cells or "expires_at" in post or "removed" in post else item
