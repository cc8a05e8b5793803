"""The rows of the table, in its order. Importing a module adds its rows."""

# ruff: noqa: F401, I001
from table.scenarios import (
    messages,
    transactions,
    fifo,
    delays,
    retries,
    filters,
    push,
    simple,
    restarts,
    languages,
    refusals,
)
