"""Providers' range files and nginx's rules, wherever the daemon and its commands take a list."""

import json

from harness import wait_until


def aws_ranges(front="198.51.100.0/24"):
    rows = [
        (front, "GLOBAL", "CLOUDFRONT_ORIGIN_FACING"),
        ("203.0.113.0/25", "eu-west-1", "EC2"),
        ("203.0.113.128/25", "us-east-1", "EC2"),
    ]
    names = "ip_prefix", "region", "service"
    return json.dumps({"prefixes": [dict(zip(names, row, strict=True)) for row in rows]}, indent=2)


FILES = {"aws.json": aws_ranges(), "office.conf": "deny 192.0.2.9;\nallow 192.0.2.0/24;\ndeny all;"}


def test_proxies_and_allowed_callers_come_from_such_files_and_follow_them(start_daemon):
    daemon = start_daemon(
        """
        clients: {proxies: [{file: aws.json, service: CLOUDFRONT_ORIGIN_FACING}]}
        api: {listen: ['127.0.0.1:$PORT'], allow: ["file:office.conf"]}
        tiers: {anonymous: {limits: [0/h]}}
        """,
        files=FILES,
    )

    def passes(chain):
        return daemon.request("GET", "/v1/auth", headers={"X-Forwarded-For": chain}).status == 204

    assert passes("192.0.2.1, 198.51.100.7")
    assert not passes("192.0.2.9, 198.51.100.7")
    assert not passes("192.0.2.1, 203.0.113.7")
    (daemon.folder / "aws.json").write_text(aws_ranges("198.18.0.0/24"))
    wait_until(lambda: passes("192.0.2.1, 198.18.0.7"), "the new ranges")
    assert not passes("192.0.2.1, 198.51.100.7")


def test_validate_refuses_what_would_trust_a_cloud_or_deny_everybody(make_daemon):
    for config, complaint in (
        ('clients: {proxies: ["file:aws.json"]}', "service: CLOUDFRONT_ORIGIN_FACING"),
        ('edge: {networks: [], deny: ["file:office.conf"]}', "office.conf:3"),
        ("edge: {networks: [], deny: [{file: aws.json, region: mars}]}", '"eu-west-1"'),
        ("edge: {networks: [], allow: [{file: aws.json, service: }]}", "service"),
    ):
        done = make_daemon(config, files=FILES).cli("validate", check=False)
        assert done.returncode == 2
        assert complaint in done.stderr


def test_validate_warns_of_an_emptied_list(make_daemon):
    config = 'clients: {proxies: ["file:a"]}\nedge: {networks: [], deny: ["file:b", "file:c"]}'
    host = make_daemon(config, files={"a": "", "b": "# none\n", "c": "192.0.2.1\n"})
    emptied = [it for it in host.cli_json("validate")["warnings"] if "headgate reload" in it]
    assert [it.split()[0] for it in emptied] == [str(host.folder / name) for name in "ab"]


def test_ban_picks_from_a_range_file(start_daemon):
    daemon = start_daemon(files=FILES)
    daemon.cli("ban", "--file", daemon.folder / "aws.json", "--service", "ec2", "--region", "eu-*")
    assert [ban["target"] for ban in daemon.cli_json("bans")["bans"]] == ["203.0.113.0/25"]


def test_a_mistyped_length_is_refused_however_a_ban_is_asked_for(start_daemon):
    slip = "198.51.100.9/12"
    daemon = start_daemon(files={"list": f"192.0.2.1\n{slip}\n"})
    for words in [slip], ["--file", daemon.folder / "list"]:
        assert "198.48.0.0/12" in daemon.cli("ban", "--force", *words, check=False).stderr
    for members in {"target": slip}, {"targets": ["192.0.2.1", slip]}:
        answer = daemon.control("POST", "/v1/bans", members | {"force": True})
        assert (answer.status, b"198.48.0.0/12" in answer.body) == (400, True)
    assert daemon.cli_json("bans")["bans"] == []
