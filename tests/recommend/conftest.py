import numpy as np
import pytest
import torch

from raysys.data.actions import Action
from raysys.data.history import History
from raysys.data.instants import DAY
from raysys.data.patch import ItemPatch
from raysys.items import search
from raysys.items.columns import Column
from raysys.items.likes import NO_LIKES, Pace
from raysys.items.trends import Trends
from raysys.items.updates import ItemUpdate
from raysys.model.audiences import simulate
from raysys.recommend.context import UserContext
from raysys.recommend.recommender import Recommender
from raysys.recommend.scorer import Scorer
from raysys.recommend.sequence import SequenceModel
from raysys.recommend.signals import Needs, priors

START = 1.7e9
USERS = {
    "camping-fan-0": "",
    "nobody": "",
    "wisher": "guitar and piano",
    "picker": "",
    "pets-fan-6": "tent",
    "busy": "",
}


def in_time(stored):
    """The stored model with every signal at its prior, an untrained sequence model and two later items."""
    learned, texts = stored.new_recommender().learned, ["Compact tent", "Vintage guitar"]
    catalogue = learned.catalogue
    torch.manual_seed(0)
    sequence = SequenceModel(catalogue.columns.features.width).eval().requires_grad_(False)
    catalogue.columns = catalogue.columns._replace(sequence=Column(sequence.from_text(catalogue.columns.features.base)))
    catalogue.trends = Trends.of(NO_LIKES, Pace(20, DAY, 100 * DAY, 32))
    for text, placed in zip(texts, stored.place(*next(simulate(stored, texts))), strict=True):
        placed["sequence"] = sequence.from_text(torch.tensor(placed["features"])).numpy()
        catalogue.update(ItemUpdate(ItemPatch(text, text, published=START + 10 * DAY), placed))
    return Recommender(learned._replace(sequence=sequence), Scorer(priors(Needs.TIMES)))


def retrieving(recommender):
    """The same, as if its catalogue were large."""
    settings = recommender.learned.settings.with_values({"ranking.scored_whole": 0})
    return Recommender(recommender.learned._replace(settings=settings), recommender.scorer)


def traffic(ids, seed, days=(0, 30), count=600):
    """Of anyone, by id."""
    random = np.random.default_rng(seed)
    users = random.choice(np.array([*USERS, *(f"visitor {it}" for it in range(40))], dtype=object), count)
    items, actions = random.choice(np.array(ids, dtype=object), count), random.choice(len(Action), count)
    weights = np.where(np.isin(actions, [Action.SKIP, Action.RETURN, Action.DISLIKE]), -1, actions != Action.UNCART)
    return History.of(users, items, actions, weights, START + DAY * random.uniform(*days, count))


def post(catalogue, numbers, seed=0):
    """Each is a trained item with noise in its vectors."""
    random, columns = np.random.default_rng(seed), catalogue.columns._asdict()
    for number in numbers:
        like = int(random.integers(len(catalogue.trained)))
        placed = {name: column.base[like].numpy() for name, column in columns.items() if name != "likes"}
        for name in search.INDEXED:
            noisy = placed[name] * random.normal(1, 0.5, placed[name].shape)
            placed[name] = noisy * np.linalg.norm(placed[name]) / max(1e-9, np.linalg.norm(noisy))
        fields = {"number": number, "odd": number % 2, "family": number // 3, "last": number == numbers[-1]}
        published = START + 100.0 * number
        catalogue.update(
            ItemUpdate(ItemPatch(f"#{number}", catalogue.texts[like], fields, published=published), placed)
        )


def context(stored, recommender, news=()):
    liked = History.named(np.full(len(news), 3), list(news))
    return UserContext.of(recommender.learned, stored.shard.look_up(list(USERS)), list(USERS.values()), liked)


@pytest.fixture(scope="module")
def recommender(stored):
    recommender = in_time(stored)
    recommender.catalogue.observe(traffic(recommender.catalogue.ids, 0))
    return recommender


@pytest.fixture
def users(stored, recommender):
    """One of each sort."""
    ids = recommender.catalogue.ids
    news = History.named([3, 3, 4, *[5] * 12], [ids[0], "Compact tent", ids[1], *ids[:12]])
    later = news._replace(user=news.user.astype(int), time=START + DAY * np.arange(len(news.user)))
    return UserContext.of(recommender.learned, stored.shard.look_up(list(USERS)), list(USERS.values()), later)
