"""Alembic runs this on the connection that `Database.migrate` hands it."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="raysys_version", transactional_ddl=True)
with context.begin_transaction():
    context.run_migrations()
