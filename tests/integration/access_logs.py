"""Lines of access logs, and parts of what `headgate replay` reports of them."""

import json
import time

START = 1798221600  # 2026-12-25T18:00:00Z
TWO_A_MINUTE = "tiers: {anonymous: [{rate: 2/min, algorithm: sliding-log}]}\n"


def combined(second, ip="192.0.2.1", path="/", status=200, user="-"):
    when = time.strftime("%d/%b/%Y:%T +0000", time.gmtime(START + second))
    return f'{ip} - {user} [{when}] "GET {path} HTTP/1.1" {status} 5 "-" "curl/8"\n'


def as_json(second, ip="192.0.2.1", **members):
    return json.dumps({"msec": f"{START + second:.3f}", "remote_addr": ip} | members) + "\n"


def verdicts(report):
    return report["passed"], report["refused"]


def refused_clients(report):
    return {each["client"]: each["refused"] for each in report["most_refused"]}
