"""More object stores on loopback. As SeaweedFS does, each has `location`, and `request` and `objects` from behind."""

import base64
import contextlib
import hashlib
import hmac
import http.client
import os
import re
import sys
import time
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from servers import HOST, PROGRAMS, SeaweedFS, Server, free_ports
from support import ROOT


class ObjectServer(Server):
    bucket = "kiln"

    def __init__(self, folder):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self.endpoint = f"http://{HOST}:{self.port}"

    def send(self, method, target, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as connection:
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            return response.read() if response.status < 300 else None

    def request(self, method, name, body=None, **query):
        return self.send(method, f"/{self.bucket}/{name}?{urlencode(query)}", body)

    def objects(self, folder):
        names, query = [], {"list-type": 2, "prefix": f"{folder}/"}
        while True:
            page = self.request("GET", "", **query).decode()
            names += re.findall("<Key>(.*?)</Key>", page)
            if not (token := re.search("<NextContinuationToken>(.+?)<", page)):
                return names
            query["continuation-token"] = token[1]

    def answers(self):
        return self.request("PUT", "ready", b"ready") is not None


class MinIO(ObjectServer):
    """Has the keys of SeaweedFS."""

    variables = {"MINIO_ROOT_USER": SeaweedFS.key, "MINIO_ROOT_PASSWORD": SeaweedFS.secret}
    variables |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CI_CD": "on", "HOME": "."}
    variables["MINIO_KMS_SECRET_KEY"] = f"jit:{'A' * 43}="

    def __init__(self, folder):
        super().__init__(folder)
        self.arguments = [PROGRAMS / "minio", "server", "--address", f"{HOST}:{self.port}", "data"]

    def location(self, prefix="kilncache"):
        return f"s3://{self.bucket}/{prefix}?endpoint={self.endpoint}"

    def request(self, method, name, body=None, **query):
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/us-east-1/s3/aws4_request"
        query |= {"X-Amz-Algorithm": "AWS4-HMAC-SHA256", "X-Amz-Credential": f"{SeaweedFS.key}/{scope}"}
        query |= {"X-Amz-Date": now, "X-Amz-Expires": 600, "X-Amz-SignedHeaders": "host"}
        path, query = f"/{self.bucket}/{name}", urlencode(sorted(query.items()), quote_via=quote)
        canonical = f"{method}\n{path}\n{query}\nhost:{HOST}:{self.port}\n\nhost\nUNSIGNED-PAYLOAD"
        signature = f"AWS4{SeaweedFS.secret}".encode()
        for part in (
            *scope.split("/"),
            f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}",
        ):
            signature = hmac.digest(signature, part.encode(), "sha256")
        return self.send(method, f"{path}?{query}&X-Amz-Signature={signature.hex()}", body)

    def answers(self):
        self.request("PUT", "")
        return super().answers()


class Azurite(ObjectServer):
    account, key = "kilntest", base64.b64encode(b"a key for the tests").decode()
    environment = {"AZURE_STORAGE_ACCOUNT": account, "AZURE_STORAGE_KEY": key}
    variables = {"AZURITE_ACCOUNTS": f"{account}:{key}"}

    def __init__(self, folder):
        super().__init__(folder)
        options = f"--blobHost {HOST} --blobPort {self.port} --inMemoryPersistence --disableTelemetry --silent"
        self.arguments = [PROGRAMS / "node", ROOT / ".deps/azurite/node_modules/.bin/azurite-blob", *options.split()]
        self.endpoint += f"/{self.account}"
        fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z", "sv": "2019-12-12"}
        signed = "{}\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n".format(self.account, **fields).encode()
        self.sas = urlencode(
            fields | {"sig": base64.b64encode(hmac.digest(base64.b64decode(self.key), signed, "sha256"))}
        )

    def location(self, prefix="kilncache"):
        return f"az://{self.bucket}/{prefix}?endpoint={self.endpoint}"

    def request(self, method, name, body=None, **query):
        path = f"/{self.account}/{self.bucket}/{name}".rstrip("/")
        return self.send(method, f"{path}?{self.sas}&{urlencode(query)}", body, {"x-ms-blob-type": "BlockBlob"})

    def objects(self, folder):
        page = self.request("GET", "", restype="container", comp="list", prefix=f"{folder}/")
        return re.findall("<Name>(.*?)</Name>", page.decode())

    def answers(self):
        self.request("PUT", "", restype="container")
        return super().answers()


class Gcs(ObjectServer):
    def __init__(self, folder):
        super().__init__(folder)
        self.arguments = [sys.executable, Path(__file__).with_name("gcs_mock.py"), HOST, str(self.port), self.bucket]

    def location(self, prefix="kilncache"):
        return f"gs://{self.bucket}/{prefix}?endpoint={self.endpoint}&anonymous"


class Nginx(ObjectServer):
    """With WebDAV, unless `directives` says otherwise. Its access log has a time a line."""

    def __init__(self, folder, directives="dav_methods PUT DELETE; create_full_put_path on; autoindex on;"):
        super().__init__(folder)
        (self.folder / "root").mkdir(exist_ok=True)
        temporary = "".join(
            f"{kind}_temp_path {kind}; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid pid; error_log stderr; {"user root;" * (os.geteuid() == 0)}
            events {{ worker_connections 8192; }}
            http {{
                {temporary} client_max_body_size 0; log_format times $msec; access_log access.log times;
                server {{ listen {HOST}:{self.port} backlog=4096; root root; location / {{ {directives} }} }}
            }}""")
        self.arguments = [ROOT / ".deps/nginx/usr/sbin/nginx", "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]

    def location(self, prefix="kilncache"):
        return f"{self.endpoint}/{self.bucket}/{prefix}?"

    def objects(self, folder):
        root = self.folder / "root" / self.bucket
        return [str(path.relative_to(root)) for path in (root / unquote(folder)).rglob("*") if path.is_file()]

    def answers(self):
        self.send("HEAD", "/")
        return True
