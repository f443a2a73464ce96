import pandas as pd
import pytest

from raysys.config import Settings
from raysys.data.interactions import interactions_table, parse
from raysys.data.problems import Problems
from raysys.training.crawlers import without_crawlers_likes


@pytest.mark.parametrize(
    ("items", "typical", "own", "times", "rating", "crawlers"),
    [
        (100, 5, 100, 1, 5, 1),
        (100, 5, 50, 3, 5, 0),  # a regular, who buys the same again
        (100, 5, 100, 1, 1, 0),  # a critic
        (100, 40, 100, 1, 5, 0),  # on a site where everyone meets much of the catalogue
        (20, 3, 20, 1, 5, 0),
    ],
)
def test_only_an_account_that_likes_most_items_and_far_more_than_others_is_a_crawler(
    items, typical, own, times, rating, crawlers
):
    log = [(f"user {user}", item, 5) for user in range(9) for item in range(typical)]
    log += [("busy", item, rating) for item in range(own)] * times
    table = interactions_table(pd.DataFrame(log, columns=["user_id", "item_id", "rating"]), Settings().read)
    (rows,) = (parse(batch, Settings()) for batch in table.scan(Problems()))
    changed, found = without_crawlers_likes(rows, items, 4)
    assert found == crawlers
    assert set(changed.loc[changed["weight"] < 0, "user_id"]) == ({"busy"} if crawlers else set())
