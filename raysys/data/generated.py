"""A generated shop with planted tastes, for the demo, tests and benchmarks. None of it is real."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from raysys.data.columns import ITEM, TIME, USER

TOPICS = {
    "camping": "tent, sleeping bag, hiking boots, camp stove, rucksack, head torch, trekking poles, trail map",
    "baking": "cake tin, rolling pin, dough scraper, stand mixer, piping bag, bread basket, cookie cutter, oven mitt",
    "music": "guitar, drum kit, synthesiser, microphone, violin bow, amplifier, piano stool, metronome",
    "gardening": "trowel, pruning shears, watering can, seed tray, compost bin, hose reel, flower pot, lawn rake",
    "cycling": "bike helmet, saddle, chain oil, tyre pump, pedal set, bicycle lock, handlebar tape, mudguard",
    "painting": "easel, watercolour set, canvas, palette knife, sketchbook, oil paint, brush roll, charcoal",
    "pets": "dog lead, cat tree, fish tank, bird cage, chew toy, hamster wheel, puppy bed, litter tray",
    "computing": "keyboard, graphics card, router, monitor, laptop stand, USB hub, webcam, hard drive",
}
STYLES = ["Compact", "Classic", "Lightweight", "Deluxe", "Budget", "Sturdy", "Vintage", "Professional"]


class Shop(NamedTuple):
    interactions: pd.DataFrame
    items: pd.DataFrame


def generate(users: int = 600, items: int = 400, likes: int = 12, seed: int = 0) -> Shop:
    """Each user mostly likes one topic, which their id names. Popularity and activity are skewed."""
    random = np.random.default_rng(seed)
    topics = list(TOPICS)
    products = [TOPICS[topics[item % len(topics)]].split(", ") for item in range(items)]
    titles = [f"{random.choice(STYLES)} {random.choice(names)}" for names in products]
    item_ids = np.array([f"{topics[item % len(topics)]}-item-{item}" for item in range(items)], dtype=object)
    user_ids = np.array([f"{topics[user % len(topics)]}-fan-{user}" for user in range(users)], dtype=object)

    user = np.repeat(np.arange(users), 1 + random.poisson((likes - 1) * random.gamma(4, 0.25, users)))
    topic = np.where(random.random(len(user)) < 0.9, user, random.integers(len(topics), size=len(user))) % len(topics)
    item = (random.random(len(user)) ** 2 * (items // len(topics))).astype(int) * len(topics) + topic
    # Items are released in order, so that a split by time finds new ones.
    release = item / items
    time = (1.7e9 + 3e7 * (release + (1 - release) * random.random(len(user)) ** 3)).astype(np.int64)
    return Shop(
        pd.DataFrame({USER: user_ids[user], ITEM: item_ids[item], TIME: time}),
        pd.DataFrame({ITEM: item_ids, "title": titles}),
    )
