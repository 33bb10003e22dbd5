"""An endpoint for webhooks, which checks each with the library of Standard Webhooks."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from harness import LOCAL, wait_until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
FILES = {"hook.secret": SECRET + "\n"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        event = Webhook(SECRET).verify(body, dict(self.headers))
        status = receiver.statuses.pop(0) if receiver.statuses else receiver.status
        receiver.attempts.append((self.path, self.headers["webhook-id"]))
        if status == 204:
            receiver.events.append(event)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses`, and then with `status`."""

    def __init__(self, cleanup, statuses=(), host=LOCAL):
        with host.inside():
            super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.status = list(statuses), 204
        self.attempts, self.events = [], []
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        cleanup.callback(self.server_close)
        cleanup.callback(self.shutdown)

    def entry(self, more=""):
        """An item of `webhooks`."""
        url = f"http://127.0.0.1:{self.server_port}/hook?token=T0pSecretT0ken"
        return f"{{url: '{url}', secret_file: hook.secret, {more}}}"

    def wait_for(self, count):
        wait_until(lambda: len(self.events) >= count, f"{count} events")
        return [{"type": event["type"]} | event["data"] for event in self.events]
