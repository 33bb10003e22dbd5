"""The ban commands, and what a ban does to HTTP decisions."""

import re

import pytest

from harness import HEADGATE, run, wait_until


@pytest.fixture
def daemon(start_daemon):
    return start_daemon("clients: {proxies: [10.0.0.0/8]}")


def is_banned(daemon, address):
    answer = daemon.check(ip=address, dry_run=True)
    return answer.status == 429 and answer.json["type"].endswith("#abnormal-usage-detected")


@pytest.mark.parametrize(
    ("target", "inside", "outside"),
    [
        ("192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2"),
        ("192.0.2.0/25", "192.0.2.127", "192.0.2.128"),
        ("192.0.2.1", "64:ff9b::192.0.2.1", "64:ff9b::192.0.2.2"),
        ("2001:db8::/32", "2001:db8:ffff::1", "2001:db9::1"),
    ],
)
def test_a_ban_holds_until_it_is_lifted(daemon, target, inside, outside):
    daemon.cli("ban", target, "--reason", "scraping")
    daemon.kill()
    daemon.start()
    assert (is_banned(daemon, inside), is_banned(daemon, outside)) == (True, False)
    (ban,) = daemon.cli_json("bans")["bans"]
    assert (ban["target"], ban["reason"], ban["expires_at"]) == (target, "scraping", None)
    assert daemon.metric("headgate_bans") == 1
    daemon.cli("unban", target)
    assert not is_banned(daemon, inside)


def test_a_ban_ends_by_itself(daemon):
    daemon.cli("ban", "192.0.2.1", "--for", "10min")
    daemon.cli("ban", "192.0.2.2", "--for", "50ms")
    wait_until(lambda: not is_banned(daemon, "192.0.2.2"), "the short ban to end")
    (ban,) = daemon.cli_json("bans")["bans"]
    assert ban["target"] == "192.0.2.1"
    assert 500 < ban["remaining_seconds"] <= 600


def test_a_list_is_banned_whole_or_not_at_all(daemon):
    path = daemon.folder / "list.txt"
    path.write_text("# scanners\n192.0.2.1\n198.51.100.0/24 ; SBL1\nAS64500\n")
    done = daemon.cli("ban", "--file", path, check=False)
    assert (done.returncode, daemon.cli_json("bans")["bans"]) == (2, [])
    assert "list.txt:4" in done.stderr
    path.write_text("# scanners\n192.0.2.1\n198.51.100.0/24 ; SBL1\n")
    assert daemon.cli_json("ban", "--file", path)["banned"] == 2
    assert is_banned(daemon, "198.51.100.9")


def test_unban_names_the_wider_ban_that_covers_an_address(daemon):
    daemon.cli("ban", "192.0.2.0/24")
    done = daemon.cli("unban", "192.0.2.1", check=False)
    assert done.returncode == 1
    assert "the ban on 192.0.2.0/24 covers 192.0.2.1" in done.stderr


def test_a_ban_is_shortened_only_when_that_is_asked_for(daemon):
    def seconds_left():
        return {ban["target"]: ban["remaining_seconds"] for ban in daemon.cli_json("bans")["bans"]}

    daemon.cli("ban", "192.0.2.1")
    done = daemon.cli("ban", "192.0.2.1", "--for", "1s", "--force")
    assert "until lifted" in done.stdout and "--shorten" in done.stderr
    daemon.cli("ban", "192.0.2.1", "192.0.2.2", "--for", "10min")
    daemon.cli("ban", "192.0.2.2", "--for", "2h")
    left = seconds_left()
    assert left["192.0.2.1"] is None and left["192.0.2.2"] > 3600
    daemon.cli("ban", "192.0.2.1", "--for", "1h", "--shorten")
    assert 3000 < seconds_left()["192.0.2.1"] <= 3600


@pytest.mark.parametrize(
    "targets", [["0.0.0.0/0"], ["::/0"], ["2a00::/12"], [f"{n}.0.0.0/8" for n in (11, 13, 15)]]
)
def test_a_vast_ban_needs_force_however_it_is_given(daemon, targets):
    path = daemon.folder / "list.txt"
    path.write_text("\n".join(targets))
    for words in (targets, ["--file", path]):
        refused = daemon.cli("ban", *words, check=False)
        assert refused.returncode == 2
        assert "large part of the internet" in refused.stderr and "--force" in refused.stderr
    refusal = daemon.control("POST", "/v1/bans", {"targets": targets})
    assert (refusal.status, refusal.json["error"]) == (400, "needs_force")
    assert daemon.cli_json("bans")["bans"] == []
    forced = daemon.control("POST", "/v1/bans", {"targets": targets, "force": True})
    assert forced.json["banned"] == len(targets)


def test_a_mistyped_length_bans_nothing(daemon):
    refused = daemon.cli("ban", "198.51.100.9/8", check=False)
    assert (refused.returncode, "198.0.0.0/8" in refused.stderr) == (2, True)
    daemon.cli("ban", "198.51.100.9/24")
    assert [ban["target"] for ban in daemon.cli_json("bans")["bans"]] == ["198.51.100.0/24"]


def test_edge_allow_lifts_a_ban_on_requests_too(start_daemon):
    daemon = start_daemon("edge: {allow: [192.0.2.1]}")
    daemon.cli("ban", "192.0.2.0/24")
    assert (is_banned(daemon, "192.0.2.1"), is_banned(daemon, "192.0.2.2")) == (False, True)
    assert daemon.check(ip="192.0.2.1").json["remaining"] == 9


def test_a_balancer_that_is_not_listed_is_pointed_out(daemon):
    for client in range(30):
        daemon.check(ip="192.0.2.1", forwarded_for=f"198.51.100.{client}")
    for report in (lambda: daemon.log, lambda: daemon.cli("status").stdout):
        wait_until(
            lambda report=report: re.search("192.0.2.1 forwards .* clients.proxies", report()),
            "the warning",
        )


def test_banning_a_proxy_is_warned_of(daemon):
    assert "overlaps clients.proxies" in daemon.cli("ban", "10.1.2.3").stderr


# The second is how sudo starts a command: only an ancestor still has the variable.
@pytest.mark.parametrize("launch", ['"$@"', 'env -u SSH_CONNECTION "$@"; exit $?'])
def test_banning_ones_own_ssh_session_needs_force(daemon, launch):
    session = daemon.environment | {"SSH_CONNECTION": "192.0.2.7 50000 198.51.100.1 22"}

    def ban(*words):
        return run(["sh", "-c", launch, "sh", HEADGATE, "ban", *words], check=False, env=session)

    refused = ban("192.0.2.0/24")
    assert (refused.returncode, is_banned(daemon, "192.0.2.7")) == (2, False)
    assert "--force" in refused.stderr
    assert ban("192.0.2.8").returncode == 0
    assert ban("192.0.2.0/24", "--force").returncode == 0
    assert is_banned(daemon, "192.0.2.7")
