"""The Alembic environment. It runs in the transaction that `store.schema` has opened."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
