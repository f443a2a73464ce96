import pytest

from raysys.data.history import NOTHING, History
from raysys.data.patch import ItemPatch
from raysys.items.updates import ItemUpdate
from raysys.model.audiences import simulate
from raysys.recommend.context import UserContext

USERS = {
    "camping-fan-0": "",
    "nobody": "",
    "wisher": "guitar and piano",
    "picker": "",
    "pets-fan-6": "tent",
    "busy": "",
}


@pytest.fixture(scope="module")
def recommender(stored):
    """With two later items."""
    recommender, texts = stored.new_recommender(), ["Compact tent", "Vintage guitar"]
    for text, placed in zip(texts, stored.place(*next(simulate(stored, texts))), strict=True):
        recommender.catalogue.update(ItemUpdate(ItemPatch(text, text), placed))
    return recommender


@pytest.fixture
def users(stored, recommender):
    """One of each sort."""
    ids = recommender.catalogue.ids
    news = History.named([3, 3, 4, *[5] * 12], [ids[0], "Compact tent", ids[1], *ids[:12]])
    later = news._replace(user=news.user.astype(int)).opinions_after(NOTHING)
    return UserContext.of(recommender.learned, stored.shard.look_up(list(USERS)), list(USERS.values()), later)
