"""A real web server on loopback, with faults on request."""

import gzip
import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    """Serves a folder under /files/, and under Hugging Face's path for owner/repo@v1."""

    def do_GET(self):
        server = self.server
        name = self.path.removeprefix("/files/").removeprefix("/owner/repo/resolve/v1/")
        server.requests.append(name)
        fault = server.faults.get(name, []).pop(0) if server.faults.get(name) else None
        file = server.folder / name.lstrip("/")
        if fault == "stall":
            server.closing.wait(30)
            return
        if isinstance(fault, int) or not file.is_file():
            self.send_response(fault or 404)
            self.send_header("X-Error-Code", "GatedRepo" if fault == 401 else "EntryNotFound")
            self.send_header("Retry-After", server.retry_after)
            self.end_headers()
            return
        body = file.read_bytes() * (2 if fault == "oversize" else 1)
        self.send_response(200)
        if fault == "gzip":
            body = gzip.compress(body, compresslevel=0)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write({"truncate": body[:50], "corrupt": body[::-1]}.get(fault, body))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.faults, server.requests = folder, {}, []
        server.retry_after = "0"
        server.closing = threading.Event()
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
