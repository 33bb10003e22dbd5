"""Reloads, kills, failed starts and detaching, all under traffic."""

import json
import os
import random
import re
import subprocess
import time
from pathlib import Path

import needs
from harness import run, wait_until
from traffic import Siege, edge_config


def bpf_objects(kind):
    listed = json.loads(run([needs.program("bpftool"), "--json", kind, "show"]).stdout)
    return {each["id"]: each for each in listed}


def held_objects(daemon, wire):
    """The programs and maps that the interface and the loader refer to, as (kind, id)."""
    held = {("prog", wire.attached()["id"])}
    for info in Path(f"/proc/{daemon.loader_pid}/fdinfo").iterdir():
        try:
            found = re.findall(r"^(prog|map)_id:\s+(\d+)", info.read_text(), re.MULTILINE)
        except FileNotFoundError:
            continue
        held |= {(kind, int(number)) for kind, number in found}
    return held


def still_loaded(objects):
    loaded = {kind: bpf_objects(kind) for kind in ("prog", "map")}
    return {(kind, number) for kind, number in objects if number in loaded[kind]}


def pin_count(host):
    return len(host.run("find", "/sys/fs/bpf").stdout.splitlines())


def resident_kb(daemon):
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in (daemon.pid, daemon.loader_pid))
    return sum(int(re.search(r"RssAnon:\s+(\d+)", status)[1]) for status in statuses)


def is_sanitized(daemon):
    """Sanitizers hold on to freed memory, and find leaks by themselves."""
    return bool(re.search(r"lib[at]san", Path(f"/proc/{daemon.pid}/maps").read_text()))


def changing_config(turn):
    """Every other one also moves the buckets to a new table."""
    return Siege.config(deny=[f"10.{turn}.0.0/16"], max_sources=2048 << turn // 2 % 2)


def test_a_hundred_reloads_leave_no_gap_and_leak_nothing(wire, start_daemon):
    daemon = start_daemon(Siege.config(), host=wire.server)
    siege = Siege(wire)
    used = set()
    for turn in range(100):
        daemon.configure(changing_config(turn))
        daemon.cli("reload")
        if turn % 10 == 0:
            used |= held_objects(daemon, wire)
        if turn == 10:
            descriptors, pins = daemon.descriptor_count(), pin_count(wire.server)
            memory_kb = resident_kb(daemon)
    siege.lift()

    assert (wire.arrivals("10.99.0.1"), wire.arrivals("10.98.0.1")) == (0, 20)
    assert pin_count(wire.server) == pins
    wait_until(lambda: daemon.descriptor_count() <= descriptors, "descriptors to be closed")
    wait_until(lambda: still_loaded(used) <= held_objects(daemon, wire), "old maps to be freed")
    if not is_sanitized(daemon):
        wait_until(lambda: resident_kb(daemon) < memory_kb + 1024, "memory to be returned")


def test_twenty_kills_leave_no_gap_and_leak_nothing(wire, start_daemon):
    daemon = start_daemon(Siege.config(), host=wire.server)
    siege = Siege(wire)
    pins, used = pin_count(wire.server), set()
    for turn in range(20):
        used |= held_objects(daemon, wire)
        if turn % 2 == 0:
            os.kill(daemon.loader_pid, 9)
        daemon.kill()
        daemon.configure(changing_config(turn))
        daemon.start()
    siege.lift()

    assert pin_count(wire.server) == pins
    daemon.stop()
    daemon.cli("detach")
    wait_until(lambda: not still_loaded(used), "every program and map to be freed")


def test_kills_in_the_middle_of_a_start_leave_no_gap(wire, make_daemon):
    daemon = make_daemon(Siege.config(), host=wire.server)
    began = time.monotonic()
    daemon.start()
    start_seconds = time.monotonic() - began
    siege = Siege(wire)
    pins = pin_count(wire.server)
    daemon.stop()
    moments = random.Random(1)
    for turn in range(20):
        daemon.configure(Siege.config(max_sources=2048 << turn % 3))
        process = wire.server.spawn(
            *(daemon.executable, "run"),
            env=daemon.environment,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        time.sleep(moments.uniform(0, 1.2 * start_seconds))
        os.killpg(process.pid, 9)
        assert process.wait() == -9
    daemon.start()
    siege.lift()
    assert pin_count(wire.server) == pins


def test_a_refused_reload_changes_nothing(wire, start_daemon):
    daemon = start_daemon(Siege.config(), host=wire.server)
    siege = Siege(wire)
    for broken in ("edge: [", edge_config(interfaces=["absent0"]), edge_config(deny=["file:no"])):
        daemon.configure(broken)
        assert daemon.cli("reload", check=False).returncode == 2
    siege.lift()


def test_an_upgrade_that_fails_midway_leaves_the_old_program(wire, start_daemon):
    wire.server.ip("link add plain0 type vxlan id 1 dstport 4789")  # which has no native mode
    daemon = start_daemon(Siege.config(), host=wire.server)
    siege = Siege(wire)
    daemon.stop()
    daemon.configure(edge_config(interfaces=["edge0", "plain0"], mode="native", max_sources=9000))
    failed = daemon.cli("run", check=False)
    assert failed.returncode == 1 and "plain0" in failed.stderr

    daemon.configure(Siege.config())
    daemon.start()
    siege.lift()


def test_state_of_a_later_release_is_left_working(wire, start_daemon):
    daemon = start_daemon(Siege.config(), host=wire.server)
    siege = Siege(wire)
    daemon.stop()
    (state,) = wire.server.run("ls", daemon.pin_dir).stdout.split()
    wire.server.run("mv", daemon.pin_dir / state, daemon.pin_dir / "state-v999")
    refused = daemon.cli("run", check=False)
    assert refused.returncode == 1 and "later release" in refused.stderr
    siege.lift()
    assert daemon.cli_json("detach")["detached"] == ["edge0"]


def test_stopping_keeps_the_filter_and_detach_removes_it(wire, start_daemon):
    daemon = start_daemon(Siege.config(), host=wire.server)
    assert daemon.stop() == 0
    assert wire.arrivals(Siege.DENIED) == 0
    daemon.cli("detach")
    assert (wire.attached(), wire.arrivals(Siege.DENIED)) == (None, 20)
    assert wire.server.run("test", "-e", daemon.pin_dir, check=False).returncode == 1


def test_on_exit_detach(wire, start_daemon):
    daemon = start_daemon(Siege.config(on_exit="detach"), host=wire.server)
    assert wire.arrivals(Siege.DENIED) == 0
    assert (daemon.stop(), wire.attached()) == (0, None)


def test_whatever_parses_requests_holds_no_capabilities(wire, start_daemon):
    daemon = start_daemon(Siege.config(), host=wire.server)
    daemon.cli("reload")
    listeners = wire.server.run("ss", "--listening", "--tcp", "--unix", "--processes").stdout
    serving = [line for line in listeners.splitlines() if re.search(r"127\.0|control\.sock", line)]
    assert set(re.findall(r"pid=(\d+)", "".join(serving))) == {str(daemon.pid)}

    for thread in Path(f"/proc/{daemon.pid}/task").iterdir():
        status = dict(re.findall(r"(\w+):\s+(.*)", (thread / "status").read_text()))
        assert {int(status[key], 16) for key in ("CapEff", "CapPrm", "CapInh", "CapAmb")} == {0}
        assert status["NoNewPrivs"] == "1" and "0" not in status["Uid"].split()
    descriptors = Path(f"/proc/{daemon.pid}/fd").iterdir()
    assert not any("anon_inode:bpf" in os.path.realpath(each) for each in descriptors)


def test_missing_privileges_are_named(wire, make_daemon):
    daemon = make_daemon(Siege.config(), host=wire.server)
    without = ("setpriv", "--bounding-set=-bpf,-sys_admin,-net_admin")
    done = wire.server.run(*without, daemon.executable, "run", check=False, env=daemon.environment)
    assert (done.returncode, wire.attached()) == (1, None)
    assert "CAP_NET_ADMIN" in done.stderr and "CAP_SYS_ADMIN" in done.stderr
