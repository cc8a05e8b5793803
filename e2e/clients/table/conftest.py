"""Plays the chosen cells in threads, as they mostly wait. Each test reports on one of them."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("table.scenarios")

import table.scenarios  # noqa: E402, F401
from table.driver import Driver, build  # noqa: E402
from table.matrix import Client, cells  # noqa: E402
from table.servers import Halfmq, Upstream  # noqa: E402
from table.stage import Stage  # noqa: E402


def chosen_clients(config):
    return [Client.load(language) for language in config.getoption("languages").split(",")]


def pytest_generate_tests(metafunc):
    if "cell" in metafunc.fixturenames:
        metafunc.parametrize("cell", cells(chosen_clients(metafunc.config)), ids=lambda c: c.name)


@pytest.fixture(scope="module")
def plays(request, tmp_path_factory):
    """A future for each cell that pytest has selected."""
    config, directory = request.config, tmp_path_factory.mktemp("table")
    specs = [item.callspec.params for item in request.session.items if hasattr(item, "callspec")]
    selected = [params["cell"] for params in specs if "cell" in params]
    clients = chosen_clients(config)
    for client in clients:
        build(client)

    pool = ThreadPoolExecutor(config.getoption("at_once"))
    with ExitStack() as cleanup:
        cleanup.callback(pool.shutdown)
        server = Upstream(cleanup) if config.getoption("upstream") else Halfmq(directory, cleanup)
        drivers = {}
        for client in clients:
            drivers[client.language] = Driver(client, directory / client.language)
            cleanup.callback(drivers[client.language].kill)
        cleanup.callback(pool.shutdown, wait=False, cancel_futures=True)

        def play(cell, after):
            wait(after)
            try:
                with ExitStack() as stack:
                    cell.scenario.play(Stage(cell, server, drivers, directory, stack))
            except Exception as error:
                error.add_note(f"The logs of the nodes and the drivers are in {directory}")
                raise

        futures = {}
        for cell in sorted(selected, key=lambda cell: cell.scenario.alone):
            after = list(futures.values()) if cell.scenario.alone else []
            futures[cell] = pool.submit(play, cell, after)
        yield futures
