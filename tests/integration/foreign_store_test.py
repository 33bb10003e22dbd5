"""What another kind of server says at the store's address is shown as text."""

import socketserver
import threading
from contextlib import suppress

import pytest

from fleet import store_section, store_status
from harness import wait_until


@pytest.mark.parametrize(("scheme", "error"), [("redis", b"-ERR"), ("memcached", b"CLIENT_ERROR")])
def test_its_control_characters_are_escaped_once(start_daemon, scheme, error):
    class Refuser(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                for _ in self.rfile:
                    self.wfile.write(error + b" \x1b[2J\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refuser) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever).start()
        try:
            daemon = start_daemon(store_section(f"{scheme}://127.0.0.1:{server.server_address[1]}"))
            wait_until(lambda: " \\x1b[2J" in (store_status(daemon)["failure"] or ""), "the reply")
            assert "\x1b" not in daemon.log
            daemon.stop()
        finally:
            server.shutdown()
