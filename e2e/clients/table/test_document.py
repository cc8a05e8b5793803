"""docs/compatibility.md says what the table runs, and with which versions."""

import re

import pytest

from table.differences import Difference
from table.document import PAGE, updated
from table.matrix import CLIENTS_DIR, FEATURES, LANGUAGES, SCENARIOS, Client
from table.servers import UPSTREAM_SCRIPT


def test_the_page_has_the_declared_tables():
    page = PAGE.read_text()
    assert page == updated(page), "run `python -m table.document` in e2e/clients"


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_declared_version_is_the_pinned_one(language):
    client = Client.load(language)
    pins = (client.directory / client.pinned_in).read_text()
    # Only punctuation, or XML tags, may stand between the two.
    pin = rf"{re.escape(client.package)}(?:\W|</artifactId>|<version>)+{re.escape(client.version)}"
    assert re.search(rf"{pin}(?![\w.])", pins)


def test_the_page_names_the_version_that_is_compared():
    [version] = re.findall(r"UPSTREAM_VERSION:-([\d.]+)", UPSTREAM_SCRIPT.read_text())
    assert f"Apache RocketMQ {version}" in PAGE.read_text()


def test_every_feature_is_needed_and_every_difference_asserted():
    assert {need for row in SCENARIOS for need in row.needs} == FEATURES.keys()
    source = "".join(file.read_text() for file in (CLIENTS_DIR / "table/scenarios").glob("*.py"))
    assert set(re.findall(r"Difference\.(\w+)", source)) == Difference.__members__.keys()
