"""A JWT issuer, on a library other than the daemon's, and a server for its keys."""

import http.server
import json
import ssl
import threading
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

ISSUER = "https://login.example"
AUDIENCE = "shop-api"
_NEW_KEY = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class SigningKey:
    def __init__(self, algorithm="EdDSA", kid="k1"):
        self.algorithm, self.kid = algorithm, kid
        self.private = _NEW_KEY[algorithm]()
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.private.public_key(), True)
        self.jwk = public | {"kid": kid}

    def sign(self, header=None, **claims):
        """A claim or a header that is None is left out."""
        usual = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ann", "exp": int(time.time()) + 3600}
        fields, payload = (
            {name: value for name, value in members.items() if value is not None}
            for members in ({"kid": self.kid} | (header or {}), usual | claims)
        )
        return jwt.api_jws.encode(
            json.dumps(payload).encode(), self.private, self.algorithm, fields
        )


def key_set(*keys):
    return json.dumps({"keys": [key.jwk for key in keys]})


class KeyServer(http.server.ThreadingHTTPServer):
    """Answers `text` over HTTPS on loopback, or 503 while that is None."""

    def __init__(self, certificate, key, text):
        super().__init__(("127.0.0.1", 0), _KeyHandler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.text = text
        self.fetches = 0
        self.url = f"https://127.0.0.1:{self.server_port}/jwks.json"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _KeyHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        body = (self.server.text or "").encode()
        self.send_response(200 if body else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
