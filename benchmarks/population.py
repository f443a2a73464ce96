"""Generated users with planted tastes and a shop's skew, at any size. None of it is real.

Items fall into 512 niches, a product in a material, which their titles name. Four likes in five are in the user's own
niche. Items' popularity follows Zipf's law, and users' activity is log-normal, from 1 like to over a thousand.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from raysys.data.generated import STYLES, TOPICS

PRODUCTS = [product for products in TOPICS.values() for product in products.split(", ")]
MATERIALS = ["bamboo", "steel", "leather", "ceramic", "woollen", "carbon", "copper", "rubber"]
NICHES = len(PRODUCTS) * len(MATERIALS)
USERS_A_FILE = 250_000
OWN_NICHE = 0.8
PRICES = 100_000  # equally common


def write_population(folder: Path, users: int, items: int, likes: float = 5.6, new_items: int = 500) -> None:
    """Write log/ and items.parquet, and new_items.parquet with the likes that those went on to get in truth.parquet."""
    random, total = np.random.default_rng(0), items + new_items
    names = np.char.add("item-", np.arange(total).astype(str))
    kinds = [f"{material} {product}" for product in PRODUCTS for material in MATERIALS]
    titles = [
        f"{STYLES[style]} {kinds[item % NICHES]} {item // NICHES}"
        for item, style in enumerate(random.integers(len(STYLES), size=total))
    ]
    is_new = np.isin(np.arange(total), random.choice(total, new_items, replace=False))
    catalogue = pd.DataFrame({"item_id": names, "title": titles, "price": np.arange(total) * 7919 % PRICES})
    catalogue["product"] = np.array(PRODUCTS)[np.arange(total) % NICHES // len(MATERIALS)]
    (folder / "log").mkdir(parents=True, exist_ok=True)
    catalogue[~is_new].to_parquet(folder / "items.parquet", index=False)
    catalogue[is_new].to_parquet(folder / "new_items.parquet", index=False)

    def zipf(size: int | np.ndarray, count: int) -> np.ndarray:
        """Ranks below `size`, whose chances fall as 1 / (rank + 3)."""
        return (3 * ((size + 3) / 3) ** random.random(count) - 3).astype(int)

    hits, truth = random.permutation(total), []
    for first in range(0, users, USERS_A_FILE):
        count = min(USERS_A_FILE, users - first)
        activity = random.lognormal(0, 1.2, count)
        user = np.repeat(np.arange(count), 1 + random.poisson((likes - 1) * total / items * activity / activity.mean()))
        niche = (NICHES * random.random(count) ** 1.3).astype(int)[user]
        own = niche + NICHES * zipf((total - 1 - niche) // NICHES + 1, len(user))
        item = np.where(random.random(len(user)) < OWN_NICHE, own, hits[zipf(total, len(user))])
        ids = "user-" + pd.Series(np.arange(first, first + count)).astype(str)
        times = random.integers(1_700_000_000, 1_730_000_000, len(user))
        rows = pd.DataFrame(
            {"user_id": ids.array[user], "item_id": catalogue["item_id"].array[item], "timestamp": times}
        )
        # A user's first like is never held back, so that every user is in the log.
        later = np.append(False, user[1:] == user[:-1])
        truth.append(rows[is_new[item] & later])
        rows.loc[is_new[item] & ~later, "item_id"] = names[~is_new][0]
        rows[~(is_new[item] & later)].to_parquet(folder / "log" / f"{first:010d}.parquet", index=False)
    pd.concat(truth).to_parquet(folder / "truth.parquet", index=False)
