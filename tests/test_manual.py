"""The commands and code that the manual shows, run on generated files with a tiny encoder."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import raysys
from raysys.cli import app
from raysys.config import load_settings
from raysys.data.generated import generate
from raysys.training import job
from tests.processes import ROOT

ONE_WORKER = {"train.workers": 1}
LOG, ITEMS = generate(users=120, items=80)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page, program):
    lines = re.split(r"\n(?! )", "".join(blocks(page, "sh")).replace("\\\n", ""))
    return [words[1:] for line in lines if (words := shlex.split(line, comments=True))[:1] == [program]]


def run(words):
    assert not app(words, standalone_mode=False)


@pytest.fixture
def here(local_ray, small, tmp_path, monkeypatch):
    """A working folder, in which training defaults to the tiny encoder."""
    monkeypatch.chdir(tmp_path)
    tiny = load_settings(None, {key: value for key, value in small.items() if key != "data.text_columns"})
    tiny = tiny.with_values({"data.refit": False, "ranking.steps": 20})
    monkeypatch.setattr(
        job, "load_settings", lambda config, values: load_settings(config or tiny, (values or {}) | ONE_WORKER)
    )
    return tmp_path


def write_public_layouts():
    """The shop in each publisher's layout. Returns the titles, in the order of their numbers."""
    item, user = pd.Index(ITEMS["item_id"]).get_indexer(LOG["item_id"]), pd.factorize(LOG["user_id"])[0]
    rows = [
        (u + 1, i + 1, 5 - 3 * (n % 7 == 0), t)
        for n, (u, i, t) in enumerate(zip(user, item, LOG["timestamp"], strict=True))
    ]
    titles = [f'{title}, the "Café" (1995)' for title in ITEMS["title"]]

    def save(name, records, separator, header=None, encoding="utf-8"):
        Path(name).parent.mkdir(exist_ok=True)
        lines = [*filter(None, [header]), *(separator.join(map(str, record)) for record in records)]
        Path(name).write_text("\n".join(lines) + "\n", encoding)

    def movies(*more, quote=None):
        shown = (title if quote is None else '"' + title.replace('"', quote + '"') + '"' for title in titles)
        return [(number, title, *more) for number, title in enumerate(shown, 1)]

    save("ml-100k/u.data", rows, "\t")
    save("ml-100k/u.item", movies("01-Jan-1995", "", "http://example.com/a,b", *[0] * 19), "|", encoding="latin-1")
    for folder, encoding in (("ml-1m", "latin-1"), ("ml-10M100K", "utf-8")):
        save(f"{folder}/ratings.dat", rows, "::")
        save(f"{folder}/movies.dat", movies("Drama|War"), "::", encoding=encoding)
    for name in ("ml-latest-small/ratings.csv", "serendipity-sac2018/training.csv"):
        save(name, rows, ",", "userId,movieId,rating,timestamp")
    save("ml-latest-small/movies.csv", movies("Drama|War", quote='"'), ",", "movieId,title,genres")
    header = "movieId,title,releaseDate,directedBy,starring,imdbId,tmdbId,genres"
    save(
        "serendipity-sac2018/movies.csv", movies("1995-11-19", "", "", "0114709", 862, "Drama", quote="\\"), ",", header
    )
    lines = [(u, i, '"' + titles[i - 1].replace('"', '""') + '"', t) for u, i, _, t in rows]
    lines += [("", *movie, 1) for movie in movies(quote='"') if movie[0] - 1 not in item]  # that only guests bought
    save("orders.csv", lines, ",", "Buyer,Code,Name,Date")
    save("citeulike-a/users.dat", [(len(own), *own) for _, own in pd.Series(item).groupby(user)], " ")
    header = '"doc.id","title","citeulike.id","raw.title","raw.abstract"'
    save("citeulike-a/raw-data.csv", [(n, "a", 42, it, "Words") for n, it in movies(quote='"')], ",", header, "latin-1")
    return titles, {(str(i + 1)) for i in item}


def test_each_public_data_set_is_read_whole(here, monkeypatch):
    titles, liked = write_public_layouts()

    def stop(log, settings):
        items = log.items
        rows = log.counts["rows read"] - log.counts["rows of guests"]
        assert (log.users, rows, log.counts["rows with unknown items"]) == (120, len(LOG), 0)
        assert {items.ids[row] for row in np.flatnonzero(log.likes[0])} <= liked
        assert [
            text.partition(". ")[0] for _, text in sorted(zip(map(int, items.ids), items.texts, strict=True))
        ] == titles
        raise InterruptedError

    monkeypatch.setattr("raysys.training.driver.plan_holdout", stop)
    shown = commands("docs/data.md", "raysys")
    assert len(shown) == 6
    for words in shown:
        with pytest.raises(InterruptedError):
            run(words)


def test_the_readme(here):
    write_public_layouts()
    *offline, serve = commands("README.md", "raysys")
    for words in offline:
        run(words)
    exec(*blocks("README.md", "python"))
    assert (here / "report" / "report.html").exists() and serve == ["serve", "--model", "model"]


IMPLICIT = """
import sys, implicit, pandas as pd, scipy.sparse
log = pd.read_parquet(sys.argv[1] + "/fitted.parquet")
(user, users), (item, items) = pd.factorize(log.user_id), pd.factorize(log.item_id)
model = implicit.als.AlternatingLeastSquares(factors=12, regularization=5, alpha=5, random_state=0, num_threads=1)
model.fit(scipy.sparse.csr_matrix(([1.0] * len(log), (user, item))), show_progress=False)
pd.DataFrame({"user_id": users, "embedding": list(model.user_factors)}).to_parquet(sys.argv[1] + "/users.parquet")
pd.DataFrame({"item_id": items, "embedding": list(model.item_factors)}).to_parquet(sys.argv[1] + "/factors.parquet")
"""


def test_new_items_come_back_in_the_space_of_implicits_factors(here, shop, tmp_path):
    interactions, items = shop
    interactions.query("split == 'train' and user_id != 'pets-fan-6'").to_parquet("fitted.parquet")
    subprocess.run([sys.executable, "-c", IMPLICIT, tmp_path], check=True, capture_output=True)
    users, warm = map(pd.read_parquet, ("users.parquet", "factors.parquet"))
    factors = np.stack(warm["embedding"])
    interactions.to_parquet("log.parquet")
    items[["item_id", "title"]].to_parquet("items.parquet")
    items[~items["item_id"].isin(warm["item_id"])].to_parquet("new_items.parquet")
    als = SimpleNamespace(user_factors=np.stack(users["embedding"]), item_factors=factors)
    names = {"als": als, "user_ids": users["user_id"], "item_ids": warm["item_id"]}
    exec(*blocks("docs/existing-recommender.md", "python"), names)
    trained, new = names["model"], names["new"]

    kept = trained.loaded.catalogue.columns.embeddings.base[trained.loaded.catalogue.rows(warm["item_id"].tolist())]
    np.testing.assert_array_equal(kept, factors)

    embeddings = np.stack(new["embedding"])
    keenest = users["user_id"][(embeddings @ np.stack(users["embedding"]).T).argmax(1)]
    assert (keenest.str.split("-").str[0].to_numpy() == new["item_id"].str.split("-").str[0].to_numpy()).mean() > 0.7
    assert 0.4 < np.linalg.norm(embeddings, axis=1).mean() / np.linalg.norm(factors, axis=1).mean() < 1.5
    assert trained.recommend(["pets-fan-6"], k=5)["item_id"].str.startswith("pets").mean() >= 0.6


def test_a_shops_day(here, shop, model):
    """From a model through reports and batch lists to the service, its export and a swap."""
    log, items = shop[0], shop[1].assign(region=["EU", "US"] * 120, in_stock=True, price=10)
    log.to_parquet("log.parquet")
    items.to_parquet("items.parquet")
    added = items[:3].assign(item_id=list("abc"))
    shutil.copytree(model.folder, "model")
    new = log[:300].assign(user_id="new " + log["user_id"][:300]).drop(columns="split")
    tables = {"users": new, "new": new[["user_id"]], "clicks": new[::2], "first": new[::2], "next": new[1::2]}
    tables |= {"log": log, "items": pd.concat([items, added]), "new_items": added}
    tables |= {"baskets": new[:9], "queries": pd.DataFrame({"text": ["tent"]})}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    for words in (it for page in ("api", "report", "recipes") for it in commands(f"docs/{page}.md", "raysys")):
        # The README's test covers saved results, which a model with the table's own split has none of.
        if words != ["evaluate", "--model", "model", "--out", "report"]:
            run(words)

    serve, export, train = commands("docs/serving.md", "raysys")
    app_options = dict(zip(serve[1:-1:2], serve[2::2], strict=True))
    assert app_options.keys() == {"--model", "--shards", "--replicas"} and serve[-1] == "--impressions"
    with raysys.serve("model", port=0, impressions=True) as url:

        def curl(words):
            words = [word.replace("localhost:8000", url).replace(': "model"', f': "{here}/model"') for word in words]
            subprocess.run(["curl", "--silent", "--fail-with-body", "--noproxy", "*", *words], check=True)

        *writes, swap, rollback, drop = commands("docs/api.md", "curl") + commands("docs/serving.md", "curl")
        for words in writes + commands("docs/recipes.md", "curl"):
            curl(words)
        run(export)
        run(train)
        for words in (swap, rollback, drop):
            curl(words)
    exec(*blocks("docs/api.md", "python"), {"model": raysys.load("model")})
    exec("".join(blocks("docs/recipes.md", "python")), {})
    assert "ana" in raysys.load("model").audience(["tent"], k=1000)["user_id"].tolist()


def test_a_wheel_has_every_file_of_the_package(tmp_path):
    shutil.copytree(ROOT / "raysys", tmp_path / "raysys", ignore=shutil.ignore_patterns("__pycache__"))
    expected = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    assert expected <= set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())
