"""A quota keeps its usage under another name, or the daemon says that it does not."""

import pytest

import needs
from fleet import YEARLY, store_section, used
from memcached_server import MemcachedServer
from redis_servers import RedisServer


def quota(count=10, **members):
    return (
        "{" + "".join(f"{key}: {it}, " for key, it in members.items()) + f"rate: {count}{YEARLY}}}"
    )


def route(name, *limits, path="/a"):
    members = f"name: {name}, path: {path}, limits: [{', '.join(limits)}]"
    return f"routes: [{{{members}}}]\ntiers: {{free: unlimited}}"


def tiers(free, **others):
    listed = ", ".join(f"{name}: [{it}]" for name, it in ({"free": free} | others).items())
    return f"tiers: {{{listed}}}"


RENAMES = {
    "limit": (tiers(quota(name="a")), tiers(quota(name="b"))),
    "limit that had no name": (tiers(quota()), tiers(quota(name="b"))),
    "limit that shared its counter": (
        tiers(quota(), pro=quota(99)),
        tiers(quota(name="b"), pro=quota(99)),
    ),
    "limit that takes another tier's name": (
        tiers(quota(name="a"), pro=quota(99, name="b")),
        tiers(quota(name="b"), pro=quota(99, name="b")),
    ),
    "route": (route("a", quota()), route("b", quota())),
    "route with a total": (route("a", quota(per="total")), route("b", quota(per="total"))),
    "route and both its limits": (
        route("a", quota(name="x"), quota(50, name="y")),
        route("b", quota(50, name="v"), quota(name="w")),
    ),
}


@pytest.fixture(params=["memory", "redis", "memcached"])
def new_store(request, cleanup):
    def start():
        if request.param == "memory":
            return ""
        needs.program("redis-server" if request.param == "redis" else "memcached")
        server = RedisServer() if request.param == "redis" else MemcachedServer()
        return store_section(cleanup.enter_context(server).url)

    return start


@pytest.fixture
def store(new_store):
    return new_store()


in_a_fleet = pytest.mark.parametrize("new_store", ["redis", "memcached"], indirect=True)


def remaining_after(daemon, cost, user="ann"):
    return daemon.check(user=user, path="/a", cost=cost).json["remaining"]


def reload_with(daemon, config):
    """Returns the warnings."""
    daemon.configure(config)
    return daemon.cli("reload").stderr


@pytest.mark.parametrize("what", RENAMES)
def test_usage_follows_a_rename_and_back(start_daemon, store, what):
    before, after = (store + config for config in RENAMES[what])
    daemon = start_daemon(before)
    assert remaining_after(daemon, 4) == 6
    assert reload_with(daemon, after) == ""
    assert [remaining_after(daemon, 1) for _ in range(2)] == [5, 4]
    assert reload_with(daemon, before) == ""
    assert remaining_after(daemon, 1) == 3


def test_usage_follows_renames_over_restarts_and_a_reset_holds(start_daemon, store):
    daemon = start_daemon(store + route("a", quota()))
    for user in ("ann", "bob"):
        remaining_after(daemon, 4, user)
    for name in "bcc":
        daemon.stop()
        daemon.configure(store + route(name, quota()))
        daemon.start()
    daemon.cli("reset", "user:bob")
    assert [remaining_after(daemon, 1, user) for user in ("ann", "bob")] == [5, 9]


@in_a_fleet
def test_new_hosts_that_replace_a_fleets_old_ones_count_its_usage_once(start_daemon, store):
    old = start_daemon(store + route("a", quota()))
    for user in ("ann", "bob"):
        remaining_after(old, 4, user)
    first = start_daemon(store + route("b", quota()))
    assert remaining_after(first, 1) == 5
    old.stop()
    second = start_daemon(store + route("b", quota()))
    assert [remaining_after(second, 1, user) for user in ("ann", "bob")] == [4, 5]


@in_a_fleet
@pytest.mark.parametrize("what", RENAMES)
def test_hosts_with_either_name_share_one_count(start_daemon, store, what):
    before, after = (store + config for config in RENAMES[what])
    first, second = start_daemon(before), start_daemon(before)
    reload_with(first, after)
    assert [remaining_after(it, 1) for it in (first, second, first, second)] == [9, 8, 7, 6]
    reload_with(second, after)
    assert [remaining_after(it, 1) for it in (second, first)] == [5, 4]


@in_a_fleet
@pytest.mark.parametrize("what", ["limit", "route with a total"])
def test_a_new_host_shares_the_count_after_a_rollback(start_daemon, store, what):
    before, after = (store + config for config in RENAMES[what])
    old = start_daemon(before)
    for config in (after, before):
        remaining_after(old, 1)
        reload_with(old, config)
    new = start_daemon(after)
    assert [remaining_after(it, 1) for it in (new, old, new, old)] == [7, 6, 5, 4]


def test_usage_shows_another_tiers_use_after_their_names_are_merged(start_daemon, store):
    daemon = start_daemon(store + tiers(quota(name="a"), pro=quota(99, name="b")))
    daemon.check(user="ann", tier="pro", cost=7)
    reload_with(daemon, store + tiers(quota(name="m"), pro=quota(99, name="m")))
    assert used(daemon, "user:ann") == {"m": 7}
    daemon.cli("reset", "user:ann")
    assert daemon.check(user="ann", tier="pro").json["remaining"] == 98


def ticket_from(daemon):
    return daemon.check(user="ann", path="/a", cost=3).json["ticket"]


def settle(daemon, ticket):
    assert daemon.request("POST", "/v1/settle", {"ticket": ticket, "cost": 1}).json["settled"]


@pytest.mark.parametrize("what", RENAMES)
def test_a_ticket_is_settled_after_a_rename(start_daemon, store, what):
    before, after = (store + config for config in RENAMES[what])
    daemon = start_daemon(before)
    ticket = ticket_from(daemon)
    reload_with(daemon, after)
    settle(daemon, ticket)
    assert remaining_after(daemon, 1) == 8


@pytest.mark.parametrize("new_store", ["redis"], indirect=True)
@pytest.mark.parametrize("what", ["limit", "route with a total"])
def test_hosts_with_either_name_settle_each_others_tickets(start_daemon, store, what):
    old, new = (start_daemon(store + config) for config in RENAMES[what])
    settle(old, ticket_from(new))
    settle(new, ticket_from(old))
    assert remaining_after(new, 1) == 7


@pytest.mark.parametrize("what", ["limit", "route with a total"])
def test_a_backup_from_before_a_rename_is_restored_on_new_hosts(start_daemon, new_store, what):
    before, after = RENAMES[what]
    old = start_daemon(new_store() + before)
    remaining_after(old, 4)
    old.cli("backup", old.folder / "backup")
    store = new_store()
    first = start_daemon(store + after)
    second = start_daemon(store + after) if store else first
    first.cli("restore", old.folder / "backup")
    assert [remaining_after(it, 1) for it in (second, first)] == [5, 4]


def test_a_limit_that_stays_takes_nothing_from_one_that_goes(start_daemon):
    daemon = start_daemon(route("a", quota(name="x")))
    remaining_after(daemon, 4)
    assert reload_with(daemon, route("a", quota(name="x"), quota(name="y"))) == ""
    assert reload_with(daemon, route("a", quota(name="y"))) == ""
    assert remaining_after(daemon, 1) == 9


@pytest.mark.parametrize(
    "after",
    [
        route("b", quota(name="x"), path="/*"),
        route("a", quota(name="v"), quota(name="w")),
        route("a", "{name: x, rate: 10/month}"),
    ],
)
def test_what_is_no_clear_rename_is_pointed_out(start_daemon, after):
    before = route("a", quota(name="x"))
    daemon = start_daemon(before)
    assert 'without the usage of "x" of route a' in reload_with(daemon, after)
    daemon.stop()
    daemon.configure(before)
    assert 'the quota "x" of route a starts from zero' in daemon.start().log


def test_a_renamed_edge_rule_is_pointed_out(start_daemon):
    rule = "edge: {rules: [{name: %s, limits: [100/s]}]}"
    daemon = start_daemon(rule % "a")
    assert 'those of "b" start full, without the usage of "a"' in reload_with(daemon, rule % "b")
