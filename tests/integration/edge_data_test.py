"""Data files that change under a running daemon."""

import gzip
from pathlib import Path

import pytest

from harness import wait_until
from traffic import edge_config

FIRST, SECOND = "198.51.100.7", "203.0.113.7"
FILLER = "".join(f"10.{n}.0.0,10.{n}.255.255,{n + 1},Other\n" for n in range(100))


def table_denying(address):
    return f"{FILLER}{address},{address},64500,Denied\n".encode()


def denied(wire):
    return [source for source in (FIRST, SECOND) if wire.arrivals(source) == 0]


def replace(path, content):
    path.with_name("new").write_bytes(content)
    path.with_name("new").rename(path)


def data_error(daemon):
    return daemon.cli_json("status")["data_error"]


@pytest.fixture
def daemon(wire, start_daemon):
    config = edge_config(networks=["asn.csv"], deny=["AS64500"])
    return start_daemon(config, host=wire.server, files={"asn.csv": table_denying(FIRST)})


def test_a_replaced_table_is_picked_up(wire, daemon):
    assert denied(wire) == [FIRST]
    replace(daemon.folder / "asn.csv", gzip.compress(table_denying(SECOND)))
    wait_until(lambda: denied(wire) == [SECOND], "the new table")
    (table,) = daemon.cli_json("status")["networks"]
    assert table["ranges"] == 101 and 0 <= table["age_seconds"] < 600


@pytest.mark.parametrize(
    ("content", "report"),
    [
        (b"", "gives no address"),
        (FILLER[: FILLER.index("10.9.0.0")].encode(), "shrunk"),
        (gzip.compress(table_denying(SECOND))[:-9], "cut short"),
        (table_denying(SECOND) + b"10.0.0.0,oops,1\n", "asn.csv:102"),
    ],
    ids=["empty", "cut between rows", "cut gzip", "bad row"],
)
def test_the_old_table_stays_until_a_whole_one_loads(wire, daemon, content, report):
    path = daemon.folder / "asn.csv"
    path.write_bytes(content)
    wait_until(lambda: report in (data_error(daemon) or ""), "the refusal")
    assert denied(wire) == [FIRST]
    path.write_bytes(table_denying(SECOND))
    wait_until(lambda: denied(wire) == [SECOND], "the new table")
    wait_until(lambda: data_error(daemon) is None, "the error to be withdrawn")


def test_the_system_database_may_be_truncated_while_in_use(wire, start_daemon):
    google = "8.8.8.0/24"
    files = {"location.db": Path("/var/lib/location/database.db").read_bytes()}
    config = edge_config(networks=["location.db"], deny=["AS15169"])
    daemon = start_daemon(config, host=wire.server, files=files)
    with open(daemon.folder / "location.db", "r+b") as database:
        database.truncate(1_000_000)
    assert "cut short" in wait_until(lambda: data_error(daemon), "the refusal")
    assert daemon.cli("reload", check=False).returncode == 2
    assert (wire.arrivals(google), wire.arrivals(FIRST)) == (0, 20)


def test_a_replaced_list_is_picked_up_and_an_emptied_one_is_not(wire, start_daemon):
    config = edge_config(deny=["file:drop.txt"])
    daemon = start_daemon(config, host=wire.server, files={"drop.txt": FIRST})
    path = daemon.folder / "drop.txt"
    assert denied(wire) == [FIRST]
    replace(path, b'{"cidr":"203.0.113.0/24"}\n{"type":"metadata"}\n')
    wait_until(lambda: denied(wire) == [SECOND], "the new list")

    path.write_bytes(b"")  # as a failed download leaves it
    assert "drop.txt" in wait_until(lambda: data_error(daemon), "the refusal")
    assert denied(wire) == [SECOND]
    daemon.cli("reload")
    assert denied(wire) == []


def test_a_list_that_holds_the_gateway_is_warned_of(wire, make_daemon):
    wire.server.ip("address add 10.1.2.3/24 dev edge0")
    wire.server.ip("route add default via 10.1.2.1")
    files = {"level1.netset": "# bogons\n0.0.0.0/8\n10.0.0.0/8\n"}
    daemon = make_daemon(edge_config(deny=["file:level1.netset"]), host=wire.server, files=files)
    for output in (daemon.cli("validate").stderr, daemon.start().log):
        assert all(part in output for part in ("10.0.0.0/8", "level1.netset:3", "10.1.2.1"))


def test_a_bad_file_at_start_attaches_nothing(wire, make_daemon):
    files = {"asn.csv": FILLER + "oops\n"}
    daemon = make_daemon(edge_config(networks=["asn.csv"]), host=wire.server, files=files)
    refused = daemon.cli("run", check=False)
    assert (refused.returncode, wire.attached()) == (2, None)
    assert "asn.csv:101: error" in refused.stderr and "hint:" in refused.stderr


FEED = "".join(f"203.0.{n}.0/24\n" for n in range(100, 120))


@pytest.mark.parametrize(
    ("content", "report"),
    [
        ("203.0.4.0/24\n203.0.5.0/2", "looks cut short"),
        (FEED[: FEED.index("203.0.105.0") + 11], "ends within a line"),
        (FEED + "192.0.0.0/4\n", "edge.deny would suddenly grow"),
        ("<!DOCTYPE html>\n<title>503</title>\n", "drop.txt:1"),
        ("", "now empty"),
        (None, "cannot read"),
    ],
    ids=["cut length", "cut row", "vast", "HTML", "empty", "deleted"],
)
def test_a_spoilt_feed_is_refused_and_a_restart_uses_its_last_good_copy(
    wire, start_daemon, content, report
):
    config = edge_config(deny=["file:drop.txt"], on_exit="detach")
    daemon = start_daemon(config, host=wire.server, files={"drop.txt": FEED})
    path = daemon.folder / "drop.txt"
    path.unlink() if content is None else path.write_text(content)
    wait_until(lambda: report in (data_error(daemon) or ""), "the refusal")
    assert denied(wire) == [SECOND]

    daemon.stop()
    assert denied(wire) == []
    daemon.start()
    assert denied(wire) == [SECOND]
    assert report in data_error(daemon) and "Starting on the last good copy" in daemon.log
    replace(path, FIRST.encode() + b"\n")
    wait_until(lambda: denied(wire) == [FIRST] and not data_error(daemon), "the mended feed")


def test_a_table_that_makes_a_denied_asn_vast_is_refused(wire, daemon):
    path = daemon.folder / "asn.csv"
    replace(path, FILLER.encode() + b"128.0.0.0,255.255.255.255,64500,Denied\n")
    wait_until(lambda: "edge.deny would suddenly grow" in (data_error(daemon) or ""), "the refusal")
    daemon.stop()
    daemon.start()
    assert denied(wire) == [FIRST] and "asn.csv" in data_error(daemon)

    daemon.stop()
    replace(path, table_denying(SECOND))
    daemon.start()
    assert denied(wire) == [SECOND] and data_error(daemon) is None


def test_the_locations_beside_geolite_blocks_are_followed(wire, start_daemon):
    def locations(*countries):
        rows = "".join(f"{n},{code}\n" for n, code in enumerate(countries, 1))
        return f"geoname_id,country_iso_code\n{rows}".encode()

    blocks, beside = "GeoLite2-Country-Blocks-IPv4.csv", "GeoLite2-Country-Locations-en.csv"
    files = {
        blocks: f"network,geoname_id\n{FIRST}/32,1\n{SECOND}/32,2\n",
        beside: locations("AQ", "DE"),
    }
    config = edge_config(networks=[blocks], deny=["country:AQ"])
    daemon = start_daemon(config, host=wire.server, files=files)
    replace(daemon.folder / beside, locations("DE", "AQ"))
    wait_until(lambda: denied(wire) == [SECOND], "the new locations")


def test_locations_are_found_beside_blocks_in_a_folder_that_only_root_can_enter(make_daemon):
    daemon = make_daemon("edge: {networks: [private/Geo-Blocks-IPv4.csv]}")
    folder = daemon.folder / "private"
    folder.mkdir(mode=0o700)
    (folder / "Geo-Blocks-IPv4.csv").write_text("network,geoname_id\n192.0.2.0/24,1\n")
    (folder / "Geo-Locations-en.csv").write_text("geoname_id,country_iso_code\n1,AQ\n")
    (table,) = daemon.start().cli_json("status")["networks"]
    assert table["ranges"] == 1
