"""Every scenario of scenarios/, with every chosen client that can run it."""


def test_scenario(plays, cell):
    plays[cell].result()
