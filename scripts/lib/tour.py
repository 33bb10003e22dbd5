"""Shows the real daemon at work between two network namespaces, and prints what it measured."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from flooded_host import current_floods, wait_for_flood
from harness import FLOOD, Daemon, Namespace, interrupt_on_stop_signals, wait_until
from traffic import first_tries

SERVER = "198.18.0.1"
VISITOR = "198.18.0.10"
ABUSER = "198.18.0.66"
CUSTOMER = "198.18.0.77"
FLOOD_PER_S = 20_000
FLOOD_S = 2
TRIES = 20


@dataclass(frozen=True)
class Bucket:
    per: str
    per_s: int
    burst: int

    def __str__(self) -> str:
        return f"{{per: {self.per}, rate: {self.per_s}/s, burst: {self.burst}}}"


PER_IP = Bucket("ip", 200, 200)
PER_ASN = Bucket("asn", 500, 500)
PER_HOST = Bucket("host", 1000, 1000)
POLICY = f"""\
edge:
  interfaces: [eth0]
  networks: [ranges.csv]
  rules:
    - {{name: customers, from: ["tier:pro"], protocol: tcp, syn: true, limits: [{PER_IP}]}}
    - name: new-connections
      protocol: tcp
      ports: [80]
      syn: true
      limits:
        - {PER_IP}
        - {PER_ASN}
        - {PER_HOST}
bans: {{after: 20/min, durations: [10min]}}
"""
RANGES = "203.0.113.0,203.0.113.255,64500,Example Botnet Hosting\n"


@dataclass
class Tour:
    daemon: Daemon
    internet: Namespace
    surprises: list[str] = field(default_factory=list)

    def show(self, finding: str, as_expected: bool = True) -> None:
        print(f"   {finding}{'' if as_expected else '   <-- NOT as expected'}")
        if not as_expected:
            self.surprises.append(finding)

    def connections(self, source: str, tries: int = TRIES) -> int:
        """How many connect with their first SYN."""
        return first_tries(self.internet, SERVER, [source] * tries, apart_s=0.02)[source]

    @contextmanager
    def flood(self, sources: str, options: str = "") -> Iterator[dict[str, float]]:
        """Afterwards the dictionary holds the sender's figures. Without --mac among the options
        the frames are broadcast, so they meet the limits alone, as real senders' would."""
        figures: dict[str, float] = {}
        words = f"-i eth0 --from {sources} --to {SERVER} --rate {FLOOD_PER_S} --duration {FLOOD_S}"
        with self.internet.spawn(
            FLOOD, *words.split(), *options.split(), "--smooth", stdout=subprocess.PIPE
        ) as sender:
            try:
                yield figures
                figures.update(json.loads(sender.communicate()[0]))
            finally:
                sender.kill()

    def packets(self, **labels: str) -> int:
        return int(self.daemon.metric("headgate_edge_packets_total", **labels))

    def cut_a_flood(self, sources: str, bucket: Bucket, reserve: int = 0) -> None:
        dropped_before = self.packets(verdict="drop")
        with self.flood(sources) as figures:
            visits = self.connections(VISITOR)
        passed = figures["sent"] - (self.packets(verdict="drop") - dropped_before)
        allowance = bucket.burst + bucket.per_s * figures["seconds"]
        self.show(
            f"{figures['sent']:,} SYNs in {figures['seconds']:.2f} s: {passed:,} passed; "
            f"{bucket.burst} + {bucket.per_s}/s allows {allowance:,.0f}"
            + (f", of which {reserve} are kept back for other senders" if reserve else ""),
            0.98 * allowance - reserve < passed < 1.02 * allowance,
        )
        self.show(
            f"meanwhile an ordinary client connected {visits} of {TRIES} times", visits == TRIES
        )

    def meet_a_429(self) -> None:
        secret = self.daemon.cli_json("key", "add", "--tier", "free")["secret"]
        answers = [self.daemon.check(api_key=secret) for _ in range(70)]
        refusals = [answer for answer in answers if answer.status == 429]
        self.show(
            f"70 requests: {70 - len(refusals)} allowed, {len(refusals)} refused", bool(refusals)
        )
        for refusal in refusals[:1]:
            self.show(
                f"429, Retry-After: {refusal.headers['Retry-After']}: {refusal.json['detail']}"
            )

    def ban_an_abuser(self) -> None:
        before = self.connections(ABUSER)
        self.show(f"at first {ABUSER} connects {before} of {TRIES} times", before == TRIES)
        refused = sum(self.daemon.check(ip=ABUSER).status == 429 for _ in range(40))
        (ban,) = wait_until(lambda: self.daemon.cli_json("bans")["bans"], "the ban")
        self.show(f"after {refused} refusals it is banned: {ban['reason']}")
        # The list has the ban a moment before the kernel does.
        wait_until(lambda: not self.connections(ABUSER, tries=1), "the ban to reach the edge")
        dropped_before = self.packets(reason="ban")
        after = self.connections(ABUSER)
        dropped = self.packets(reason="ban") - dropped_before
        self.show(
            f"now it connects {after} of {TRIES} times; XDP dropped {dropped} SYNs", after == 0
        )

    def promote_a_customer(self) -> None:
        def connections_under_flood(source: str) -> int:
            drops = self.packets(reason="host")
            with self.flood("100.64.0.0/10"):
                wait_until(
                    lambda: self.packets(reason="host") > drops, "the shared bucket to drain"
                )
                return self.connections(source)

        before = connections_under_flood(CUSTOMER)
        self.show(f"as a stranger {CUSTOMER} connects {before} of {TRIES} times")
        secret = self.daemon.cli_json("key", "add", "--tier", "pro")["secret"]
        self.daemon.check(api_key=secret, ip=CUSTOMER)
        wait_until(
            lambda: self.connections(CUSTOMER, tries=1) and self.packets(rule="customers"),
            "the promotion to reach the edge",
        )
        after = connections_under_flood(CUSTOMER)
        self.show(f"after one request with a pro key, {after} of {TRIES} times", after == TRIES)

    def serve_through_a_forged_flood(self) -> None:
        def visits() -> bool:
            with self.internet.inside(), suppress(TimeoutError):
                socket.create_connection((SERVER, 80), 0.8, (VISITOR, 0)).close()
                return True
            return False

        (link,) = json.loads(self.daemon.host.run("ip", "-json", "link", "show", "eth0").stdout)
        with self.flood(f"100.64.0.0/10 {VISITOR}", f"--mac {link['address']} --source-port 0"):
            flood = wait_for_flood(self.daemon, "syn")
            self.show(f"headgate finds {flood['peak_per_second']:,} SYNs a second on port 80")
            served = sum(visits() for _ in range(TRIES))
        self.show(f"XDP answered {self.packets(reason='syn_answered'):,}, and kept no state")
        self.show(
            f"meanwhile the real {VISITOR} connected {served} of {TRIES} times", served == TRIES
        )
        wait_until(lambda: not current_floods(self.daemon), "the flood to end")

    def give(self) -> None:
        print("1. One address floods port 80")
        self.cut_a_flood("192.0.2.66", PER_IP)
        print("2. 256 addresses of AS64500 flood it, each under the limit per address")
        self.cut_a_flood("203.0.113.0/24", PER_ASN, reserve=round(0.24 * PER_ASN.per_s))
        print("3. A key of the free tier, 60/min, calls the API")
        self.meet_a_429()
        print("4. An address that ignores its 429s moves down to the NIC")
        self.ban_an_abuser()
        print("5. A customer moves up, while many sources drain the host's shared bucket")
        self.promote_a_customer()
        print(f"6. A flood forges its sources: half at random, half as {VISITOR}")
        self.serve_through_a_forged_flood()


def main() -> int:
    interrupt_on_stop_signals()
    print(f"A server and its clients, in two network namespaces, under this policy:\n\n{POLICY}")
    with Namespace() as server, Namespace() as internet:
        server.link("eth0", internet, "eth0")
        internet.run("ethtool", "-K", "eth0", "gro", "on")  # or a veth loses what XDP answers
        server.ip(f"address add {SERVER}/24 dev eth0")
        for address in (VISITOR, ABUSER, CUSTOMER):
            internet.ip(f"address add {address}/24 dev eth0")
        with server.inside():
            website = socket.create_server((SERVER, 80), backlog=1024)
        with closing(website), Daemon(POLICY, server, files={"ranges.csv": RANGES}) as daemon:
            tour = Tour(daemon.start(), internet)
            tour.give()
            for command in ("floods", "stats"):
                print(f"\n$ headgate {command}\n{daemon.cli(command).stdout}", end="")
    print("\nAll cleaned up. To protect a real interface: sudo scripts/start -i eth0")
    return 1 if tour.surprises else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        print("\nInterrupted, and cleaned up.")
        sys.exit(130)
