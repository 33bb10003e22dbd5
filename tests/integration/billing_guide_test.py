"""docs/billing.md, run as it is written."""

import re

import needs
from harness import ROOT, free_port, run

GUIDE = (ROOT / "docs" / "billing.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


def test_the_guide_leads_from_a_signup_to_its_invoice_lines(start_daemon):
    needs.program("curl")
    admin_port = str(free_port())
    (config,) = blocks("yaml")
    daemon = start_daemon(
        config.replace("7431", admin_port) + "api: {listen: ['127.0.0.1:$PORT']}",
        files={"billing.token": "0123456789abcdef" * 4 + "\n"},
    )
    ports = {"7431": admin_port, "7429": str(daemon.port)}
    script = re.sub("7431|7429", lambda port: ports[port[0]], "".join(blocks("sh")))
    printed = run(["bash", "-euo", "pipefail", "-c", script], cwd=daemon.folder).stdout

    assert printed.endswith(*blocks("csv"))
    assert '"limit":250000,"used":1,' in printed
    (key,) = daemon.cli_json("key", "list")["keys"]
    assert key["old_secret_expires_at"] is not None
    assert daemon.check(key_id="acme-1").json["error"] == "tenant_suspended"
