"""What users stored with a release opens whole, and gives the answers that it gave then."""

import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command, config

import raysys
from raysys.live.database import Database
from tests.released.copies import RELEASES, copy_release
from tests.released.questions import answers_of
from tests.serving.clients import Client


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return copy_release(request.param, tmp_path / "release")


def copy_to_postgres(file, url):
    """The same rows, in tables of the same revision."""
    with closing(sqlite3.connect(file)) as stored:
        (revision,) = stored.execute("SELECT version_num FROM raysys_version").fetchone()
    settings = config.Config()
    settings.set_main_option("script_location", "raysys.live:migrations")
    source, target, tables = sa.create_engine(f"sqlite:///{file}"), Database(url).engine, sa.MetaData()
    with source.connect() as reading, target.begin() as writing:
        settings.attributes["connection"] = writing
        command.upgrade(settings, revision)
        tables.reflect(writing)
        for table in tables.tables.values():
            writing.execute(table.delete())
            writing.execute(table.insert(), reading.execute(table.select()).mappings().all())
    source.dispose()
    target.dispose()


def test_a_released_model_and_database_give_their_recorded_answers(release, local_ray):
    recorded = json.loads((release / "answers.json").read_text())
    with raysys.serve(release / "model", port=0) as url, Client(url) as client:
        answers = answers_of(raysys.load(release / "model"), client)
    assert answers.keys() == recorded.keys()
    for question, answer in recorded.items():
        if "profile" in question:  # a wish now decides, where it was one signal among many
            assert answers[question].keys() == answer.keys(), question
        elif question.startswith("list "):  # the service's lists have learned from the database's events
            assert answers[question].keys() == answer.keys(), question
            assert len(top_ten(answers[question]) & top_ten(answer)) >= 0.8 * len(top_ten(answer)), question
        else:
            assert answers[question] == pytest.approx(answer, abs=2e-3 if "list" in question else 1e-4), question


def top_ten(scores):
    return set(sorted(scores, key=scores.get)[-10:])


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_migration_keeps_every_row(release, kind, request):
    url = str(release / "raysys.db")
    if kind == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        copy_to_postgres(release / "raysys.db", url)
    database, tables = Database(url), sa.MetaData()
    tables.reflect(database.engine, only=lambda name, _: name != "raysys_version")
    before = {name: set(database.rows(table.select())) for name, table in tables.tables.items()}
    database.migrate()
    assert all(before.values())
    assert {name: set(database.rows(table.select())) for name, table in tables.tables.items()} == before
