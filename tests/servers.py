"""Real servers on loopback: a web server that misbehaves on request, and moto's S3."""

import logging
import re
import ssl
import threading
import time
import uuid
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def _reply(self, status, length=0, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        server = self.server
        path = server.root / unquote(urlsplit(self.path).path).lstrip("/")
        fault = server.arrived(self, path)
        time.sleep(server.latency)
        if fault == "silence":
            server.closing.wait(30)
        if fault in ("silence", "hang up"):
            self.close_connection = True
        elif isinstance(fault, int) or not path.is_file():
            self._reply(fault if isinstance(fault, int) else 404)
        else:
            self._send(path, fault)

    do_HEAD = do_GET

    def _send(self, path, fault):
        status = path.stat()
        start, end, headers = 0, status.st_size, {"ETag": f'"{status.st_mtime_ns}"'}
        wanted = self.server.ranges and re.fullmatch(
            r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""
        )
        if wanted:
            start, end = int(wanted[1]), min(end, int(wanted[2] or end) + 1)
            if start >= end:
                return self._reply(416)
            headers["Content_Range"] = f"bytes {start}-{end - 1}/{status.st_size}"
        self._reply(206 if wanted else 200, end - start, **headers)
        if self.command == "HEAD" or start == end:
            return
        if fault == "cut":
            end, self.close_connection = (start + end + 1) // 2, True
        self.server.sent.append((path.name, end - start))
        if fault == "garble":
            self.wfile.write(b"?" * (end - start))
        else:
            with path.open("rb") as file:
                self._copy(file, start, end)

    def _copy(self, file, start, end):
        if not isinstance(self.connection, ssl.SSLSocket):
            return self.connection.sendfile(file, start, end - start)
        file.seek(start)  # With TLS, sendfile would write pieces of 8 KB.
        for at in range(start, end, 1 << 20):
            self.wfile.write(file.read(min(1 << 20, end - at)))


class WebServer(ThreadingHTTPServer):
    """Serves `root`. Each of `faults` spoils one request for a file that `spoiled` matches.

    A fault is a status, "silence", "hang up", "cut" or "garble".
    """

    request_queue_size = 256

    def __init__(self, root, latency=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.latency, self.ranges = Path(root), latency, True
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.spoiled = deque(), ""
        self.requests, self.sent, self.authorization = [], [], None
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def arrived(self, request, path):
        self.requests.append(request.path)
        if self.authorization not in (None, request.headers["Authorization"]):
            return 403
        with suppress(IndexError):
            return self.faults.popleft() if re.search(self.spoiled, path.name) else None

    def chunk_bytes(self):
        """The bytes of chunk files that were sent since this was last asked."""
        sent, self.sent = self.sent, []
        return sum(size for name, size in sent if name.endswith((".npy", ".h5")))


class Bucket(NamedTuple):
    url: str
    options: dict
    system: object

    def names(self, folder):
        return sorted(Path(name).name for name in self.system.find(f"{self.url}/{folder}"))


def s3_options(endpoint):
    return {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": endpoint}


def _needs_remote(monkeypatch):
    for module in ("aiohttp", "fsspec", "tenacity"):
        pytest.importorskip(module)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def web(tmp_path_factory, monkeypatch):
    _needs_remote(monkeypatch)
    with WebServer(tmp_path_factory.mktemp("web")) as server:
        yield server


@pytest.fixture(scope="session")
def s3_endpoint():
    moto = pytest.importorskip("moto.server")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    _needs_remote(monkeypatch)
    options, name = s3_options(s3_endpoint), uuid.uuid4().hex
    system = pytest.importorskip("s3fs").S3FileSystem(use_listings_cache=False, **options)
    system.call_s3("create_bucket", Bucket=name)
    return Bucket(f"s3://{name}", options, system)
