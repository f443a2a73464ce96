"""What a person tries first, with default settings on real encoders. The catalogues are generated."""

import itertools

import numpy as np
import pandas as pd
import pytest

import raysys
from raysys.config.encoders import MULTILINGUAL_ENCODER, PROFILE_ENCODER
from raysys.encoders.hub import fetch
from raysys.errors import InputError
from tests.languages import generate_in
from tests.serving.clients import Client

GENRES = ["Horror", "Western", "Animation", "Romance", "Sci-Fi", "Documentary"]
FIRST = [
    "Last",
    "Silent",
    "Golden",
    "Broken",
    "Distant",
    "Hidden",
    "Long",
    "Second",
    "Narrow",
    "Early",
    "Plain",
    "Lost",
]
SECOND = ["Summer", "Road", "River", "Letter", "Garden", "Window", "Promise", "Harbour", "Winter", "Bridge"]
FILLER_TITLE = "Something for My Evening"
SERIES = [f"Captain Quillfeather {number}" for number in ("I", "II", "III")]
BLURB = "Available in all the usual formats, with subtitles and a booklet. " * 20
QUICK = {"ranking.steps": 100, "data.refit": False}


def films():
    """Hits are liked by all, and the rest mostly by the fans of their genre. One account likes everything."""
    random = np.random.default_rng(0)
    names = [f"{article}{a} {b}" for article, a, b in itertools.product(["", "The ", "A "], FIRST, SECOND)]
    items = pd.DataFrame({"blurb": None, "title": random.permutation(names), "genre": GENRES * 60})
    items.loc[[302, 308, 314], "title"] = SERIES
    items.loc[3, "title"] = FILLER_TITLE
    items.loc[[355, 356], "blurb"] = BLURB
    items["item_id"] = items["genre"] + " " + items.index.astype(str)
    log = [("crawler", item) for item in items["item_id"]]
    for user in range(300):
        genre = GENRES[user % len(GENRES)]
        chances = 1 / (3 + items.index.to_numpy()) + 0.01 * (items["genre"] == genre).to_numpy()
        liked = random.choice(items["item_id"], 20, replace=False, p=chances / chances.sum())
        log += [(f"{genre} fan {user}", item) for item in liked]
    return pd.DataFrame(log, columns=["user_id", "item_id"]), items


LOG, ITEMS = films()
HORROR_PICKS = ["Horror 240", "Horror 276", "Horror 330"]


def needs(encoder):
    try:
        fetch(encoder)
    except InputError as error:
        pytest.skip(str(error))


def share(ids, genre):
    return pd.Series(list(ids)).str.startswith(genre).mean()


def rank_of_new(model, picks, title, genre):
    new = pd.DataFrame({"item_id": ["new"], "blurb": None, "title": title, "genre": genre})
    history = pd.DataFrame({"user_id": "picker", "item_id": picks})
    return 1 + model.recommend(["picker"], 1000, history=history, items=new)["item_id"].tolist().index("new")


@pytest.fixture(scope="module")
def trained(local_ray, tmp_path_factory):
    needs(PROFILE_ENCODER)
    return raysys.train(
        LOG, ITEMS, tmp_path_factory.mktemp("films") / "model", config="fast", settings=QUICK, quiet=True
    )


@pytest.mark.parametrize(
    ("wish", "genre"),
    [("cartoons for my five-year-old", "Animation"), ("cowboys and outlaws", "Western"), ("scare me", "Horror")],
)
def test_a_wish_gets_the_better_liked_of_what_fits(trained, wish, genre):
    listed = trained.recommend_one(profile=wish, k=10)["item_id"]
    likes = LOG["item_id"].value_counts()
    assert share(listed, genre) >= 0.9
    assert likes[listed].median() > likes[likes.index.str.startswith(genre)].median()


def test_filler_words_match_no_title(trained):
    listed = trained.recommend_one(profile="I want something with spaceships and aliens for my evening", k=10)
    assert share(listed["item_id"], "Sci-Fi") >= 0.9
    assert not (ITEMS.set_index("item_id")["title"][listed["item_id"]] == FILLER_TITLE).any()


def test_a_profile_and_many_likes_both_count(trained):
    fans = ["Western fan 1", "Romance fan 3"]
    lists = trained.recommend(pd.DataFrame({"user_id": fans, "profile": "scary horror films"}), 10)
    assert share(lists["item_id"], "Horror") >= 0.9
    for fan in fans:
        own = lists.loc[lists["user_id"] == fan, "item_id"]
        alone = trained.recommend_one(profile="scary horror films", among=own.tolist())["item_id"]
        assert own.tolist() != alone.tolist()


def test_lesser_known_picks_get_their_genre(trained):
    assert share(trained.recommend_one(history=HORROR_PICKS, k=10)["item_id"], "Horror") >= 0.8


def test_picks_that_share_nothing_leave_the_scorers_list(trained, monkeypatch):
    with_articles = ITEMS[ITEMS["title"].str.startswith("The ")].drop_duplicates("genre")
    words = with_articles["title"].str.split(expand=True)
    picks = with_articles["item_id"][~words[1].duplicated() & ~words[2].duplicated()].tolist()[:3]
    listed = trained.recommend_one(history=picks)
    monkeypatch.setattr("raysys.recommend.recommender.RULES", ())
    pd.testing.assert_frame_equal(listed, trained.recommend_one(history=picks))


def test_a_new_sequel_and_a_new_film_of_the_genre_reach_a_new_user(trained):
    picks = ITEMS.loc[ITEMS["title"].isin(SERIES), "item_id"].tolist()
    assert rank_of_new(trained, picks, "Captain Quillfeather IV", "Animation") <= 2
    assert rank_of_new(trained, HORROR_PICKS, "The Cellar", "Horror") <= 20
    assert rank_of_new(trained, HORROR_PICKS, "The Cellar", "Romance") > 40


def test_an_account_that_likes_everything_is_in_no_audience_and_counts_for_no_item(trained):
    audiences = trained.audience([f"The Cellar. {genre}" for genre in GENRES], k=100)
    assert "crawler" not in set(audiences["user_id"])
    catalogue, others = trained.loaded.catalogue, LOG[LOG["user_id"] != "crawler"]["item_id"].value_counts()
    assert (catalogue.trained.likes <= others.reindex(catalogue.ids, fill_value=0).to_numpy()).all()


def test_a_long_description_goes_behind_the_title_and_is_counted(trained):
    assert trained.settings.data.text_columns == ["title", "genre", "blurb"]
    assert trained.manifest.outcome.cut_texts == 2


def test_the_report_has_new_users_on_cold_items(trained):
    results = trained.evaluate()
    systems = results["new_users_on_cold_items"]["systems"]
    assert systems["model"]["ndcg"]["mean"] > systems["random"]["ndcg"]["high"] and "content_cosine" in systems
    assert any("users as new, 3 likes on cold items" in sentence for sentence in results["verdict"])


def test_a_catalogue_alone_serves_wishes_and_picks_and_learns_from_events(local_ray, tmp_path, capsys):
    needs(PROFILE_ENCODER)
    model = raysys.train(items=ITEMS, out=tmp_path / "model", config="fast")
    assert "The end of 2 of the 360 texts was cut" in capsys.readouterr().err
    assert share(model.recommend_one(profile="cowboys and outlaws", k=10)["item_id"], "Western") >= 0.9
    assert share(model.recommend_one(history=HORROR_PICKS, k=10)["item_id"], "Horror") >= 0.9
    with pytest.raises(InputError, match="audience needs users"):
        model.audience(["The Cellar"])
    with raysys.serve(model.folder, port=0) as url, Client(url) as client:
        client.post_item("new", title="The Cellar", genre="Horror")
        assert "new" in client.listed({"history": HORROR_PICKS}, k=10)
        assert client.refusal("embed", items=[{"id": "a", "text": "tent"}])[0] == 422
        events = [{"user_id": f"fan {it}", "item_id": item} for it in range(9) for item in ("Western 7", "Romance 99")]
        client.ask("events", events=events)
        assert set(client.listed(k=2)) == {"Western 7", "Romance 99"}
        assert "Romance 99" in client.listed({"history": ["Western 7"]}, k=3)


def test_a_catalogue_in_chinese_gets_audiences_on_topic(local_ray, tmp_path, capsys):
    needs(MULTILINGUAL_ENCODER)
    log, items, new = generate_in("chinese")
    model = raysys.train(log, items, tmp_path / "model", settings={"ranking.steps": 1})
    assert model.settings.encoder.model == MULTILINGUAL_ENCODER and "not in English" in capsys.readouterr().err
    audiences = model.audience(new, k=20)
    topics = audiences[["item_id", "user_id"]].map(lambda name: name.partition("-")[0])
    assert (topics["item_id"] == topics["user_id"]).mean() >= 0.9
