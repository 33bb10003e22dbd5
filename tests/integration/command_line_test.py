"""Usage, exit statuses, and the commands that need no daemon."""

import json

import pytest

from harness import HEADGATE, run

RANGES = "198.51.100.0,198.51.100.255,64500,Example Transit\n"
EDGE = """
edge:
  networks: [ranges.csv]
  allow: [192.0.2.1]
  deny: [192.0.2.0/24]
  rules:
    - {name: web, protocol: tcp, ports: [443], syn: true, limits: [{per: asn, rate: 10/s}]}
"""


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "which command?"),
        (["frobnicate"], 'unknown command "frobnicate"'),
        (["key"], "key add, key import"),
        (["status", "--tier", "pro"], "`status` has no flag --tier"),
        (["status", "--sock", "x"], "--sock"),
        (["status", "extra"], 'unexpected argument "extra"'),
        (["unban"], "TARGET is missing"),
        (["ban", "example.com"], '"example.com" is not an address or a CIDR'),
        (["ban", "\x1b[2J"], '"\\x1b[2J" is not an address'),
        (["explain", "192.0.2.1", "--port", "65536"], '"65536" is not a port'),
        (["explain", "192.0.2.1", "--protocol", "sctp"], 'unknown protocol "sctp"'),
        (["validate", "-c", "/nonexistent/headgate.yaml"], "/nonexistent/headgate.yaml"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(words, complaint):
    done = run([HEADGATE, *words], check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_help_describes_the_commands_and_their_flags():
    assert "key import FILE" in run([HEADGATE, "--help"]).stdout
    assert "--for DURATION" in run([HEADGATE, "help", "ban"]).stdout
    assert "--tenant ID" in run([HEADGATE, "key", "add", "-h"]).stdout


def test_a_command_says_when_no_daemon_answers(make_daemon):
    daemon = make_daemon()
    done = daemon.cli("status", check=False)
    assert done.returncode == 1
    assert f"no daemon answers at {daemon.socket_path}" in done.stderr


def test_a_flag_wins_over_the_environment_and_may_come_first(make_daemon, tmp_path):
    other = tmp_path / "other.yaml"
    other.write_text("tiers: {gold: {limits: [5/s]}}")
    report = make_daemon("nonsense: 1").cli_json("-c", other, "validate")
    assert (report["config"], report["tiers"]) == (str(other), 5)


@pytest.mark.parametrize("command", ["validate", "run"])
@pytest.mark.parametrize(
    ("config", "ranges", "place"),
    [
        ("tiers:\n  free: {limits: [60]}", RANGES, "headgate.yaml:2:"),
        (EDGE, RANGES + "198.51.101.0,nonsense,64501\n", "ranges.csv:2"),
    ],
)
def test_a_bad_file_gets_its_place_and_the_fix(make_daemon, command, config, ranges, place):
    done = make_daemon(config, files={"ranges.csv": ranges}).cli(command, check=False)
    assert done.returncode == 2
    assert place in done.stderr
    assert "hint: " in done.stderr


def test_validate_changes_nothing(make_daemon):
    daemon = make_daemon(EDGE, files={"ranges.csv": RANGES})
    before = sorted(daemon.folder.iterdir())
    assert daemon.cli_json("validate")["network_ranges"] == 1
    assert sorted(daemon.folder.iterdir()) == before


@pytest.mark.parametrize(
    ("words", "asn", "rule", "verdict"),
    [
        ("192.0.2.1", None, None, "allow"),
        ("192.0.2.2", None, None, "deny"),
        ("198.51.100.7 --port 443 --syn", 64500, "web", "limit"),
        ("::ffff:198.51.100.7 --protocol TCP --port 443 --syn", 64500, "web", "limit"),
        ("198.51.100.7 --port 443", 64500, None, "pass"),
        ("198.51.100.7 --protocol udp --port 443", 64500, None, "pass"),
    ],
)
def test_explain_works_from_the_file_alone(make_daemon, words, asn, rule, verdict):
    found = make_daemon(EDGE, files={"ranges.csv": RANGES}).cli_json("explain", *words.split())
    assert (found["asn"], found["rule"], found["verdict"]) == (asn, rule, verdict)


def test_the_default_policy_limits_web_connections_and_leaves_ssh_alone(tmp_path):
    empty = tmp_path / "empty.yaml"
    empty.touch()

    def explain(port):
        words = ["explain", "1.1.1.1", "--port", port, "--syn", "--json", "-c", empty]
        return json.loads(run([HEADGATE, *words]).stdout)

    web = explain("443")
    assert (web["asn"], web["country"], web["verdict"]) == (13335, "AU", "limit")
    assert explain("22")["verdict"] == "pass"


def test_a_configuration_that_ends_inside_quotes_is_refused(make_daemon):
    done = make_daemon('api:\n  key_header: "X-Key\n\n').cli("validate", check=False)
    assert (done.returncode, "not valid YAML" in done.stderr) == (2, True)
