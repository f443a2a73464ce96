"""The connection to SQLite or PostgreSQL. The migrations alone define the tables."""

import os
import re
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from raysys.errors import InputError, StorageError, UnavailableError, first_line

DRIVERS = {"sqlite": "sqlite", "postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}
# A commit is on disk before it is acknowledged, and a deleted row is overwritten.
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON")
CONNECTIONS = 8
LOCK_SECONDS = 4  # that a writer waits for another
SQLITE = {"timeout": LOCK_SECONDS, "isolation_level": None}
POSTGRESQL = {
    "connect_timeout": 2,
    "prepare_threshold": None,  # PgBouncer gives each transaction whichever connection is free
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
# The server ends a write whose client has gone, which would otherwise hold the lock until TCP gave up.
WRITE_LIMITS = {
    "lock_timeout": f"{LOCK_SECONDS}s",
    "idle_in_transaction_session_timeout": "10s",
    "tcp_keepalives_idle": "5s",
    "tcp_keepalives_interval": "2s",
    "tcp_user_timeout": "10s",
}
# By the start of SQLite's name for an error, or PostgreSQL's code.
STORAGE_FAULTS = {
    ("SQLITE_FULL", "53100"): "the database's disk is full",
    ("SQLITE_IOERR", "58030"): "the database's disk is full or failing",
    ("SQLITE_READONLY", "25006"): "the database is read-only",
}
LEAST_FREE_BYTES = 4 << 20


class Tables(NamedTuple):
    state: sa.Table
    items: sa.Table
    placements: sa.Table
    events: sa.Table
    impressions: sa.Table
    removed_users: sa.Table


def database_url(given: str) -> sa.URL:
    """From a URL, or from the path of an SQLite file."""
    try:
        url = sa.make_url(given) if "://" in given else sa.URL.create("sqlite", database=given)
        url = url.set(drivername=DRIVERS[url.get_backend_name()])
    except sa.exc.ArgumentError, KeyError, ValueError:
        raise InputError("the database must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME") from None
    if url.drivername != "sqlite":
        return url
    if url.database in (None, "", ":memory:"):
        raise InputError("an SQLite database needs a file, as in sqlite:///raysys.db")
    return url.set(database=str(Path(url.database).expanduser().resolve()))


class Database:
    def __init__(self, given: str) -> None:
        self.url = database_url(given)
        self.file = Path(str(self.url.database)) if self.url.drivername == "sqlite" else None
        self.engine = sa.create_engine(
            self.url,
            pool_size=CONNECTIONS,
            pool_pre_ping=not self.file,  # a pooled connection may be from before the server's restart
            hide_parameters=True,  # or errors would put users' data in logs
            connect_args=SQLITE if self.file else POSTGRESQL,
        )
        if self.file:
            sa.event.listen(self.engine, "connect", lambda raw, _: [raw.execute(f"PRAGMA {it}") for it in PRAGMAS])
            # Python's driver would begin a transaction only at the first change of a row.
            sa.event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    def __str__(self) -> str:
        return str(self.file) if self.file else self.url.set(drivername="postgresql", query={}).render_as_string()

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                if writes and not self.file:  # for this transaction alone, since PgBouncer refuses them at connection
                    connection.execute(sa.select(*(sa.func.set_config(*it, True) for it in WRITE_LIMITS.items())))
                yield connection
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError) as error:
            raise _explained(error) from error

    def check_room(self) -> None:
        if self.file and shutil.disk_usage(self.file.parent).free < LEAST_FREE_BYTES:
            raise StorageError("the database's disk is full")

    def migrate(self, *, create: bool = True) -> None:
        """Bring the tables to this release's version, all at once or not at all."""
        from alembic import command, config, util

        if self.file and not self.file.exists():
            if not create:
                raise InputError(f"{self}: no such database")
            self.file.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self.file, os.O_CREAT, 0o600))
        settings = config.Config()
        settings.set_main_option("script_location", "raysys.live:migrations")
        try:
            with self.engine.begin() as connection:
                if not create and not sa.inspect(connection).has_table("raysys_version"):
                    raise InputError(f"{self}: no raysys service has used this database")
                settings.attributes["connection"] = connection
                command.upgrade(settings, "head")
        except sa.exc.DBAPIError as error:
            raise InputError(f"cannot open the database {self}: {first_line(error.orig or error)}") from None
        except util.CommandError:
            raise InputError(f"{self}: a newer raysys has used this database") from None

    @cached_property
    def tables(self) -> Tables:
        found = sa.MetaData()
        with self.transaction() as connection:
            found.reflect(connection, only=lambda name, _: bool(re.match("raysys_", name)))
        return Tables(*(found.tables[f"raysys_{name}"] for name in Tables._fields))

    def insert(self, table: sa.Table) -> Any:
        """An INSERT that can have an ON CONFLICT clause."""
        return (sqlite if self.file else postgresql).insert(table)

    def upsert(self, connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            statement = self.insert(table)
            values = {name: statement.excluded[name] for name in rows[0] if name not in table.primary_key.columns}
            connection.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=values), rows)

    def rows(self, query: Any) -> Sequence[Any]:
        with self.transaction() as connection:
            return connection.execute(query).all()

    def scrub(self) -> bool:
        """Drop the old pages that SQLite's write-ahead log still holds. False if a reader still needs them.

        Writers wait for as long as this does, so it gives up almost at once.
        """
        if not self.file:
            return True
        try:
            with closing(sqlite3.connect(self.file, timeout=0.05)) as connection:
                busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        except sqlite3.OperationalError:
            return False
        return not busy


def _explained(error: sa.exc.SQLAlchemyError) -> UnavailableError:
    cause = getattr(error, "orig", None)
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""
    for codes, message in STORAGE_FAULTS.items():
        if code.startswith(codes):
            return StorageError(message)
    if code.startswith(("SQLITE_BUSY", "55P03")):
        return UnavailableError("another writer holds the database's lock")
    return UnavailableError("the database did not answer")
