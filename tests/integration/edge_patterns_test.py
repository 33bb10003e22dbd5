"""A flood on an open UDP port, through both processes of the daemon."""

import subprocess

from game import PORT, Crowd, Game
from harness import wait_until
from traffic import edge_config

LIMIT = {"per": "host", "rate": "400/s"}
CONFIG = edge_config(
    rules=[{"name": "game", "protocol": "udp", "ports": [PORT], "limits": [LIMIT]}]
)
REGULARS = Crowd("regulars", 100, sources=20)
NEWCOMERS = Crowd("newcomers", 50)
FLOOD = Crowd("flood", 4000, ttl=241, length=361)


def limit_floods(daemon):
    return [it for it in daemon.cli_json("floods")["floods"] if it["kind"] == "limit"]


def test_a_floods_pattern_is_found_applied_shown_and_dropped(wire, start_daemon, cleanup):
    daemon = start_daemon(CONFIG, host=wire.server)
    game = Game(wire)
    game.play((2.5, [REGULARS]))
    assert limit_floods(daemon) == []

    everyone = [REGULARS, NEWCOMERS, FLOOD]
    wait_until(lambda: game.play((0.5, everyone)) and limit_floods(daemon), "the pattern")
    (flood,) = limit_floods(daemon)
    assert (flood["rule"], flood["port"], flood["action"]) == ("game", PORT, "ordered")
    (pattern,) = flood["patterns"]
    assert pattern["description"] == "ttl 241, length 361" and pattern["share"] > 0.9
    shown = daemon.cli("floods").stdout
    assert pattern["description"] in shown and pattern["filter"] in shown

    served = game.play((1.5, everyone), (1, everyone)).shares
    assert served["regulars"] >= 0.95 and served["newcomers"] >= 0.95 and served["flood"] < 0.2

    # What passes of the flood is all that the real tcpdump sees through the filter.
    words = ("tcpdump", "-nv", "-c", "20", "-i", wire.interface, pattern["filter"])
    tcpdump = wire.server.spawn(*words, stdout=subprocess.PIPE)
    cleanup.callback(tcpdump.kill)
    wait_until(lambda: game.play((0.3, everyone)) and tcpdump.poll() is not None, "tcpdump")
    assert tcpdump.communicate()[0].count("ttl 241") == 20

    wait_until(lambda: limit_floods(daemon)[0]["ended_at"], "the flood to end")
    assert "flood started kind=limit rule=game" in daemon.log
    assert "flood ended kind=limit rule=game" in daemon.log


def test_earlier_sources_come_first_also_without_a_daemon_and_after_it(wire, start_daemon):
    daemon = start_daemon(CONFIG, host=wire.server)
    game = Game(wire)
    game.play((2.5, [REGULARS]))
    everyone = [REGULARS, Crowd("flood", 4000)]
    for change in (daemon.stop, daemon.start):
        change()
        served = game.play((0.7, everyone), (0.7, everyone)).shares
        assert served["regulars"] >= 0.95 and served["flood"] < 0.2
