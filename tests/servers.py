"""Real storage servers on loopback. Clients get made-up credentials and their address, so they look nowhere else."""

import http.client
import http.server
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from tempfile import TemporaryDirectory
from urllib.parse import quote

import fsspec
import pytest

from framesift.schemas.io.files import locate


@contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def serving_files(folder):
    return serving(partial(QuietFiles, directory=folder))


class Proxy(http.server.BaseHTTPRequestHandler):
    """Passes requests on. `fault(method, path)` may give an error status, to send "before" or "after" doing so."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, port, cloud, *arguments):
        self.port, self.cloud = port, cloud
        super().__init__(*arguments)

    def forward(self):
        body = self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        when, status = self.cloud.fault(self.command, self.path) or ("never", 0)
        headers, data = [], b""
        if when == "never" and self._breaks_gcs_precondition():
            when, status = "before", 412
        if when != "before":
            upstream = http.client.HTTPConnection("127.0.0.1", self.port)
            upstream.request(
                self.command, self.path, body, {k: v for k, v in self.headers.items() if k not in self.cloud.dropped}
            )
            answer = upstream.getresponse()
            if when == "never":
                status, headers, data = answer.status, answer.getheaders(), answer.read()
            upstream.close()
        length = dict(headers).get("Content-Length", 0) if self.command == "HEAD" else len(data)
        self.send_response_only(status)
        for name, value in [*((k, v) for k, v in headers if k.lower() not in OWN_HEADERS), ("Content-Length", length)]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _breaks_gcs_precondition(self):
        """The emulator ignores them, so this stands in for Google's check that the object is new."""
        if "ifGenerationMatch=0" not in self.path or "ifGenerationMatch" in self.cloud.dropped:
            return False
        name = re.search(rb'"name": *"([^"]+)"', self.body)[1].decode()
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as upstream:
            upstream.request("GET", f"/storage/v1/b/bucket/o/{quote(name, safe='')}")
            return upstream.getresponse().status == 200

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


SECRET = "made-up-secret"
OWN_HEADERS = ("content-length", "connection", "transfer-encoding")


class Cloud:
    def __init__(self, protocol):
        self.url, self.fault = f"{protocol}://bucket", lambda method, path: None
        self.dropped = {"Expect"}  # headers and conditions that never reach the server


@contextmanager
def cloud_storage(kind, monkeypatch):
    """`kind` is s3 for moto, gs for the emulator, or minio for a real S3 server."""
    if kind == "minio" and not shutil.which("minio"):
        pytest.skip("needs the minio program")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    disk, module = TemporaryDirectory(), [sys.executable, "-m"]
    command = {
        "s3": [*module, "moto.server", "-H", "127.0.0.1", "-p", port],
        "gs": [*module, "gcp_storage_emulator", "start", "-H", "127.0.0.1", "--port", port, "--in-memory"],
        "minio": ["minio", "server", "--address", f"127.0.0.1:{port}", "--certs-dir", disk.name, f"{disk.name}/data"],
    }[kind]
    minio = {"MINIO_ROOT_USER": "made-up", "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    server = subprocess.Popen(command, env=os.environ | minio, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    cloud, port = Cloud("gs" if kind == "gs" else "s3"), int(port)
    try:
        while True:
            assert server.poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        with serving(partial(Proxy, port, cloud)) as address:
            s3 = {"endpoint_url": f"http://{address}", "key": "made-up", "secret": SECRET}
            gcs = {"endpoint_url": f"http://{address}", "token": "anon", "project": "made-up"}
            monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
            monkeypatch.delenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", raising=False)
            for name, options in {"s3": s3, "gs": gcs, "gcs": gcs}.items():
                monkeypatch.setenv(f"FSSPEC_{name.upper()}", json.dumps(options))
                monkeypatch.setitem(fsspec.config.conf, name, options)
            cloud.filesystem = locate(cloud.url)[0]
            cloud.filesystem.mkdir("bucket")
            yield cloud
    finally:
        server.kill()
        server.wait()
        disk.cleanup()
