"""`headgate replay` on access logs."""

import gzip
import json
import os
import pty
import random
import subprocess

import pytest

from access_logs import TWO_A_MINUTE, as_json, combined, refused_clients, verdicts
from harness import HEADGATE


def test_reports_by_route_limit_and_client_on_the_logs_clock(replay):
    config = """
        store: {url: "redis://127.0.0.1:1"}
        tiers: {anonymous: [{rate: 3/min, algorithm: sliding-log}, {rate: 1/h, shadow: true}]}
        routes: [{name: health, path: /healthz, exempt: true}]
    """
    log = [combined(second) for second in (0, 1, 2, 3, 4, 60, 60)]
    log += [combined(5, f"2001:db8::{host}") for host in range(4)]
    log += [combined(6, path="/healthz")] * 5
    report = replay(log, config)
    assert (report["total"], *verdicts(report)) == (16, 12, 4)
    assert (report["started_at"], report["seconds"]) == ("2026-12-25T18:00:00Z", 60)
    assert report["rules"] == [
        {"tier": "anonymous", "route": None, "passed": 7, "refused": 4},
        {"tier": "anonymous", "route": "health", "passed": 5, "refused": 0},
    ]
    assert [(each["limit"], each["shadow"]) for each in report["limits"]] == [
        ("anonymous-h", True),
        ("anonymous-min", False),
    ]
    assert list(refused_clients(report).items()) == [("ip:192.0.2.1", 3), ("ip:2001:db8::/64", 1)]
    assert "12 passed, 4 refused (25.00%)" in replay(log, config, raw=True).stdout


def test_bans_and_refunds_apply(replay):
    config = TWO_A_MINUTE + "bans: {after: 3/min, durations: [10min]}\n"
    report = replay([combined(second) for second in [0] * 10 + [300, 700]], config)
    assert verdicts(report) == (3, 9)
    assert {"limit": "ban", "shadow": False, "refused": 6} in report["limits"]

    config = "tiers: {anonymous: [{rate: 2/h, refund: [2xx]}]}"
    log = [combined(0, status=status) for status in (200, 200, 200, 401, 401, 200)]
    assert verdicts(replay(log, config)) == (5, 1)


def test_keys_are_callers_and_their_secrets_are_never_shown(replay):
    config = "tiers: {anonymous: [1/h], free: [2/h], pro: [3/h]}"
    log = [as_json(0, http_x_api_key="first-secret")] * 5
    log += [as_json(0, http_authorization="Bearer second-secret")] * 5
    log += [as_json(0, http_x_api_key=f"guess-{n}", status=401) for n in range(5)]
    report = replay(log, config)
    assert verdicts(report) == (5, 10)
    assert "secret" not in json.dumps(report)

    keys = {"keys.csv": "key,tier,id\nfirst-secret,pro,acme\n"}
    report = replay(log, config, "--keys", "keys.csv", files=keys)
    assert refused_clients(report) == {"ip:192.0.2.1": 9, "key:acme": 2}


PLAIN = "".join(combined(second) for second in (0, 10, 20, 65, 66))


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(
            gzip.compress(PLAIN[:90].encode()) + gzip.compress(PLAIN[90:].encode()), id="gz"
        ),
        pytest.param("\ufeff" + PLAIN.replace("\n", "\r\n\r\n").strip(), id="windows"),
        pytest.param(PLAIN + combined(9).replace("GET /", r" \x16 /"), id="no-request"),
        pytest.param(
            PLAIN.replace("GET / ", r"GET /\"\\\" ").replace(" HTTP/1.1", r"\\"), id="apache"
        ),
        pytest.param("\0" * 100_000 + PLAIN, id="copytruncate"),
        pytest.param(PLAIN.splitlines(keepends=True)[::-1], id="reversed"),
        pytest.param(PLAIN.replace(' "-" "curl/8"', ""), id="common"),
        pytest.param(PLAIN.replace("192.", "example.com:443 192."), id="vhost"),
        pytest.param(PLAIN.replace(":18:01:05 +0000", ":13:31:05 -0430"), id="zones"),
        pytest.param(
            [as_json(0), as_json(10), as_json(80, request_time="60.000"), as_json(65), as_json(66)],
            id="slow-request",
        ),
    ],
)
def test_the_form_of_a_log_does_not_matter(replay, log):
    report = replay(log)
    assert (*verdicts(report), report["unreadable"], report["seconds"]) == (3, 2, 0, 66)


def test_unreadable_lines_are_counted_and_the_first_shown(replay):
    bad = [
        "\x1b[2J\n",
        combined(0)[:60] + "\n",
        combined(0).replace("25/Dec", "31/Feb"),
        as_json(0, user_id="u" * 5000),
        "x" * 3_000_000 + "\n",
        as_json(0, "nobody"),
        '{"msec": 17\n',
    ]
    log = [combined(0), *bad, combined(1)]
    report = replay(log)
    assert (report["total"], report["unreadable"]) == (2, 7)
    assert [each["record"] for each in report["first_unreadable"]] == [2, 3, 4, 5, 6]
    shown = replay(log, raw=True).stderr
    assert "unreadable records: 7" in shown and "line 4: its time is not a date" in shown
    assert "\x1b" not in shown


def test_a_cut_off_archive_gives_its_first_part_and_says_so(replay):
    packed = gzip.compress("".join(combined(second) for second in range(3000)).encode())
    report = replay(packed[: len(packed) // 2])
    assert 1000 < report["total"] < 2000
    assert "cut short" in report["warnings"][0]


@pytest.mark.parametrize(
    ("log", "flags", "cause"),
    [
        ("", (), "holds no records"),
        ("hello\nworld\n", (), "line 2: it is in no known format"),
        (PLAIN.encode("utf-16"), (), "UTF-16"),
        (b"\x28\xb5\x2f\xfd\0\1", (), "zstd"),
        (PLAIN, ("--to", "192.0.2.1"), "applies to captures"),
        *((PLAIN, ("--suggest", bad), "not a share") for bad in ("0%", "101", "1", "nan", "9,5%")),
    ],
    ids=range(10),
)
def test_what_cannot_be_replayed_is_an_error(replay, log, flags, cause):
    done = replay(log, "", *flags, raw=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_terminal_gets_a_progress_bar_and_a_pipe_can_be_read(make_daemon):
    host = make_daemon(TWO_A_MINUTE, files={"access.log": PLAIN})
    ours, theirs = pty.openpty()
    words = [HEADGATE, "replay", host.folder / "access.log"]
    subprocess.run(words, env=host.environment, stderr=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"#] 100%" in terminal.read(4096)
    piped = host.cli("replay", "-", input=PLAIN)
    assert "3 passed" in piped.stdout and piped.stderr == ""


@pytest.mark.parametrize("percent", [50, 95, 100])
def test_suggested_limits_keep_the_share_under_and_no_smaller_burst_would(replay, percent):
    config = """
        clients: {proxies: [10.0.0.0/8, "2001:db8::", "::1"]}
        api: {listen: ["[::1]:7429"]}
        tiers:
          free: &plan {limits: [1/min, 1,000/day, {per: total, rate: 99999/s}]}
          pro: *plan
        routes: [{name: search, path: /search, cost: 3}, {name: up, path: /up, exempt: true}]
    """
    chance = random.Random(percent)
    log = []
    for client in range(20):
        at, pace = chance.uniform(0, 300), chance.uniform(0.05, 5)
        for _ in range(10 + 5 * client):
            at += chance.expovariate(pace)
            path = chance.choice(["/", "/", "/search", "/up"])
            log.append(as_json(at, "10.0.0.1", x_forwarded_for=f"192.0.2.{client}", uri=path))
            log.append(as_json(at, user=f"user{client}", uri=path))

    suggestion = replay(log, config, "--suggest", f"{percent}%")["suggestion"]
    text = replay(log, config, "--suggest", f"{percent}%", raw=True).stdout
    assert text == suggestion["configuration"]
    assert text.count("99999/s") == 2 and text.count("1,000/day") == 2

    for limit in suggestion["limits"]:
        is_user = limit["tier"] == "free"
        lines = [line for line in log if ("user" in line) == is_user]
        may_be_refused = 20 - 20 * percent // 100
        refused = len(replay(lines, text)["most_refused"])
        assert refused == limit["clients"] - limit["clients_under"] <= may_be_refused
        if percent > 50:  # only ten are listed
            tighter = text.replace(f"burst: {limit['burst']}}}", f"burst: {limit['burst'] - 1}}}")
            assert len(replay(lines, tighter)["most_refused"]) > may_be_refused
    assert [limit["tier"] for limit in suggestion["limits"]] == ["anonymous", "free"]


def test_more_clients_than_fit_in_memory(replay):
    chance = random.Random(1)
    bursts = [int(chance.paretovariate(3)) for _ in range(140_000)]
    log = []
    for client, burst in enumerate(bursts):
        log += [as_json(client / 100, user=f"u{client}")] * burst
        if client % 100 == 0:
            log.append(as_json(client / 100, "192.0.2.66"))
    report = replay(log, "tiers: {anonymous: [0/s], free: [0/s]}")
    assert report["most_refused"][0] == {"client": "ip:192.0.2.66", "refused": 1400}
    assert "may be short" in report["warnings"][0]

    anonymous, free = replay(log, "", "--suggest", "99%")["suggestion"]["limits"]
    assert (anonymous["sampled"], free["sampled"]) == (False, True)
    assert 0.99 <= sum(burst <= free["burst"] for burst in bursts) / len(bursts) < 0.997
