"""A mock of every cloud's sources of credentials, and of a store that takes only those that are still valid.

It is a proxy too, so that it can stand in for a token service whose name is fixed.
"""

import http.server
import json
import re
import ssl
import threading
import time

from servers import HOST, make_certificates

EXPRESS_BUCKET = "jit--use1-az4--x-s3"
EXPRESS = f"{EXPRESS_BUCKET}.s3express-use1-az4.us-east-1.amazonaws.com"
SERVICES = ("oauth2.googleapis.com", "sts.us-east-1.amazonaws.com", EXPRESS)
NO_OBJECTS = "<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"


class Identity(http.server.ThreadingHTTPServer):
    """`asked` has the text of each request for credentials, and `used` those of each request to the store.

    `requests` has the text of each of the latter. Requests for credentials first get the statuses in `excuses`.
    """

    def __init__(self, folder):
        super().__init__((HOST, 0), _Handler)
        self.address, self.lifetime, self.stall = f"{HOST}:{self.server_port}", 3600, None
        self.url, self.ca = (
            f"http://{self.address}",
            make_certificates(folder, ",".join(f"DNS:{name}" for name in SERVICES)),
        )
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "server.pem", folder / "server.key")
        self.expiries, self.asked, self.used, self.refusals, self.stalled = {}, [], [], 0, 0
        self.requests, self.excuses = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def revoke(self):
        self.expiries = dict.fromkeys(self.expiries, 0)

    def issue(self, text):
        """In the form that each source has, or in all of them at once where that is JSON."""
        secret, expiry = f"hunter2x{len(self.expiries):012}", int(time.time()) + self.lifetime
        self.expiries[secret], when = expiry + 1, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expiry))
        keys = {"AccessKeyId": secret, "SecretAccessKey": secret, "SessionToken": secret, "Expiration": when}
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        if "/?session" in text:
            return f"<CreateSessionResult><Credentials>{fields}</Credentials></CreateSessionResult>"
        if action := re.search(r"Action=(\w+)", text):
            return "<{0}Response><{0}Result><Credentials>{1}</Credentials></{0}Result></{0}Response>".format(
                action[1], fields
            )
        aws = keys | {"Token": secret, "Code": "Success", "Version": 1}
        oauth = {"access_token": secret, "token_type": "Bearer", "expires_in": self.lifetime, "expires_on": str(expiry)}
        azure_cli = {"accessToken": secret, "tokenType": "Bearer", "expiresOn": when[:-1].replace("T", " ") + ".000000"}
        return json.dumps(azure_cli | {"expires_on": expiry} if "/az " in text else aws | oauth)

    def answer(self, text):
        path = text.split()[1]
        if path.startswith("/bucket/") or (EXPRESS in text and path != "/?session"):
            self.requests.append(text)
            secret = next(iter(re.findall(r"(?:Credential=|Bearer )(\w+)", text)), None)
            if self.expiries.get(secret, 0) < time.time():
                self.refusals += 1
                return 401, text
            self.used.append(secret)
            return (200, NO_OBJECTS) if "list-type" in path else (404, "")
        if self.excuses:
            return self.excuses.pop(0), ""
        if self.stall is not None:
            self.stalled += 1
            self.stall.wait()
        if path.endswith(("/api/token", "/security-credentials/")):
            return 200, "role"
        self.asked.append(text)
        return 200, self.issue(text)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        status, answer = self.server.answer(f"{self.requestline}\n{self.headers}{body}")
        self.send_response(status)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer.encode())

    do_PUT = do_POST = do_GET

    def do_CONNECT(self):
        assert self.path.removesuffix(":443") in SERVICES
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as tunnel:
            _Handler(tunnel, self.client_address, self.server)

    def log_message(self, *_):
        pass
