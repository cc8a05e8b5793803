"""The rows of the table. Importing a module adds its rows."""

from table.scenarios import (  # noqa: F401
    delays,
    fifo,
    filters,
    languages,
    messages,
    push,
    refusals,
    restarts,
    retries,
    simple,
    transactions,
)
