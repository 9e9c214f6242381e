"""The two routes of Hugging Face's hub that a download uses, over folders on disk."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root  # The repo org/name is the folder root/org/name.
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commit = "a" * 40
        self.status = None  # Set it, and every request fails with it.
        self.lists_sizes = True  # Some mirrors do not.
        self.requests = 0
        self.downloads = []


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, route = self.server, unquote(urlsplit(self.path).path)
        hub.requests += 1
        repo, _, rest = route.removeprefix("/api/models").strip("/").partition("/resolve/")
        folder = hub.root / repo
        if hub.status:
            self._send(hub.status)
        elif not folder.is_dir():
            self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        elif not rest:
            files = [path for path in folder.rglob("*") if path.is_file()]
            sizes = {file: file.stat().st_size if hub.lists_sizes else None for file in files}
            siblings = [{"rfilename": str(file.relative_to(folder)), "size": sizes[file]} for file in files]
            self._send(200, json.dumps({"id": repo, "sha": hub.commit, "siblings": siblings}).encode())
        elif "gated" in repo:  # As on the real hub, anyone may list it.
            self._send(401, headers={"X-Error-Code": "GatedRepo"})
        elif "forbidden" in repo:  # As for a token that lacks the permission.
            self._send(403)
        else:
            self._send_file(folder, rest.partition("/")[2])

    do_HEAD = do_GET

    def _send_file(self, folder, name):
        body = (folder / name).read_bytes()
        if self.command == "GET":
            self.server.downloads.append(name)
        self._send(200, body, {"X-Repo-Commit": self.server.commit, "ETag": hashlib.sha256(body).hexdigest()})

    def _send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
