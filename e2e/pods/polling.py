"""Waiting for a cluster that is only eventually consistent."""

import time
from collections.abc import Callable
from typing import TypeVar

# A kubelet may take over a minute to refresh a mounted ConfigMap.
DEADLINE_SECONDS = 180

T = TypeVar("T")


def until_equal(probe: Callable[[], T], expected: T) -> None:
    """Polls until `probe` returns `expected`; a timeout shows what it returned last."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while (actual := probe()) != expected:
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {DEADLINE_SECONDS} s for {expected!r}; last saw {actual!r}")
        time.sleep(0.5)
