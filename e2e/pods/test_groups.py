"""ConsumerGroups on a running cluster. Each test has groups of its own."""

import json
from contextlib import contextmanager

import pytest

from kube import CommandError, kubectl
from polling import until_equal
from resources import BROKER_POD, cluster, group

pytestmark = pytest.mark.slow

COMMITTED = ("True", "Committed")
DEFAULTS = (False, 17)
CRD = "crd/consumergroups.halfmq.io"
SPEC_FIELDS = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"


@pytest.fixture(scope="module")
def shop(module_namespace):
    module_namespace.apply_and_wait(cluster(shards=2))
    return module_namespace


def listed(shop, name):
    """The group as the brokers have it; empty if they do not."""
    return next((g for g in shop.halfmq(BROKER_POD, "group", "list") if g["name"] == name), {})


def settings(shop, name):
    found = listed(shop, name)
    return found.get("fifo"), found.get("maxAttempts")


def refusal(shop, manifest):
    """Why the API server does not take the manifest; empty if it does."""
    try:
        shop.apply(manifest)
    except CommandError as error:
        return str(error)
    return ""


@contextmanager
def crd_without_rules_for(field):
    """As an older or edited CRD might be."""

    def patch(**operation):
        path = f"{SPEC_FIELDS}/{field}/x-kubernetes-validations"
        kubectl("patch", CRD, "--type=json", "--patch", json.dumps([{"path": path, **operation}]))

    (version,) = json.loads(kubectl("get", CRD, "-o", "json"))["spec"]["versions"]
    fields = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    patch(op="remove")
    try:
        yield
    finally:
        patch(op="add", value=fields[field]["x-kubernetes-validations"])


def test_edits_reach_the_brokers_and_deletion_keeps_the_group(shop):
    def edit(generation, **spec):
        shop.apply(group("edited", groupName="GID_Edited", **spec))
        until_equal(lambda: shop.ready_condition(reference).get("observedGeneration"), generation)
        until_equal(lambda: shop.verdict(reference), COMMITTED)
        return listed(shop, "GID_Edited")

    reference = "consumergroup/edited"
    first = edit(1)
    status = shop.get(reference)["status"]
    assert (status["groupName"], status["shards"]) == ("GID_Edited", 2)
    assert settings(shop, "GID_Edited") == DEFAULTS

    assert edit(2, fifo=True, maxAttempts=3, backoff=["500ms", "1m"])["backoff"] == ["500ms", "1m"]
    assert settings(shop, "GID_Edited") == (True, 3)
    assert edit(3) == first
    assert "cannot be renamed" in refusal(shop, group("edited", groupName="GID_Other"))

    shop.kubectl("delete", reference)
    # The pass that commits a later resource has seen the deletion.
    shop.apply_and_wait(group("later"))
    assert listed(shop, "GID_Edited") == first


def test_the_older_of_two_resources_wins_and_the_other_says_so(shop):
    # The newer one sorts first, so that names cannot be what decides.
    older, newer = "consumergroup/older", "consumergroup/newer"
    shop.apply_and_wait(group("older", groupName="contested", maxAttempts=2))
    shop.apply(group("newer", groupName="contested", maxAttempts=4))

    until_equal(lambda: shop.verdict(newer), ("False", "Conflict"))
    assert "ConsumerGroup older" in shop.ready_condition(newer)["message"]
    until_equal(lambda: ("Warning", "Conflict") in shop.events(newer), True)
    assert shop.verdict(older) == COMMITTED
    assert settings(shop, "contested") == (False, 2)

    shop.kubectl("delete", older)
    shop.wait_until_ready(newer)
    assert settings(shop, "contested") == (False, 4)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"maxAttempts": 0}, ["spec.maxAttempts", "from 1 to 1000"]),
        ({"backoff": []}, ["spec.backoff", "has no steps"]),
        ({"backoff": [10]}, ["spec.backoff[0]", "string"]),
        ({"backoff": ["1s", "13h"]}, ["spec.backoff[1]", "from 100ms to 12h"]),
        ({"backoff": ["1s"] * 33}, ["spec.backoff", "at most 32"]),
        ({"groupName": "%DLQ%billing"}, ["spec.groupName", "reserved"]),
    ],
)
def test_a_bad_spec_is_refused_with_the_cause(shop, spec, words):
    message = refusal(shop, group("refused", **spec))
    for word in words:
        assert word in message


def test_a_malformed_resource_holds_up_no_other(shop):
    reference = "consumergroup/malformed"
    with crd_without_rules_for("maxAttempts"):
        until_equal(lambda: refusal(shop, group("malformed", maxAttempts=-1)), "")
        until_equal(lambda: shop.verdict(reference), ("False", "InvalidSpec"))
    assert "maxAttempts" in shop.ready_condition(reference)["message"]

    shop.apply_and_wait(group("bystander"))
    assert settings(shop, "bystander") == DEFAULTS
    assert listed(shop, "malformed") == {}

    shop.apply_and_wait(group("malformed", maxAttempts=1))
    assert settings(shop, "malformed") == (False, 1)


def test_a_group_of_a_missing_cluster_says_so_and_reaches_no_other(shop):
    reference = "consumergroup/stray"
    shop.apply(group("stray", clusterRef={"name": "elsewhere"}))

    until_equal(lambda: shop.verdict(reference), ("False", "ClusterNotFound"))
    until_equal(lambda: shop.events(reference), {("Warning", "ClusterNotFound")})
    assert listed(shop, "stray") == {}
    assert "cannot be changed" in refusal(shop, group("stray"))


def test_a_group_is_taken_over_and_restored(shop):
    shop.halfmq(BROKER_POD, "group", "create", "drifting")
    shop.apply_and_wait(group("drifting", fifo=True, maxAttempts=3))
    assert settings(shop, "drifting") == (True, 3)

    shop.halfmq(BROKER_POD, "group", "create", "drifting", "--update", "--max-attempts=9")
    until_equal(lambda: settings(shop, "drifting"), (True, 3))

    shop.halfmq(BROKER_POD, "group", "delete", "drifting")
    until_equal(lambda: settings(shop, "drifting"), (True, 3))
    until_equal(lambda: shop.verdict("consumergroup/drifting"), COMMITTED)
