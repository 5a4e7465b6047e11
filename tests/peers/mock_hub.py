"""A Hugging Face hub on this machine, with a second host that large files are redirected to."""

import contextlib
import hashlib
import http.server
import threading
from urllib.parse import urlsplit

COMMIT = "c0" * 20


class Hub:
    """`repositories` maps a name to its files' bytes. The other members say how to misbehave."""

    def __init__(self, repositories):
        self.repositories = repositories
        self.requests = []  # (host, method, path, headers)
        self.cuts = []  # The shares of the weights after which the next transfers break off.
        self.honours_ranges = True
        self.corrupts = False
        self.failures = 0  # Answers of 503 to come.

    def downloads(self):
        return [headers for host, method, _, headers in self.requests if (host, method) == ("storage", "GET")]

    def answer(self, host, request):
        path = urlsplit(request.path).path
        self.requests.append((host, request.command, request.path, request.headers))
        repository, _, file = path[1:].partition("/resolve/main/")
        content = self.repositories.get(repository, {}).get(file)
        if content is None or self.failures:
            self.failures = max(0, self.failures - 1)
            return 404 if content is None else 503, {}, b""
        if file == "config.json":
            git_hash = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
            return 200, {"X-Repo-Commit": COMMIT, "ETag": f'W/"{git_hash}"'}, content
        if host == "hub":
            linked = {"X-Repo-Commit": COMMIT, "X-Linked-ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
            return 302, linked | {"Location": self.storage + path}, b""
        start = int(request.headers.get("Range", "=0-").split("=")[1][:-1]) if self.honours_ranges else 0
        body = content[start:-1] + b"?" if self.corrupts else content[start:]
        headers = {"ETag": '"unrelated"', "Content-Length": len(body)}
        if self.cuts:
            body = content[start : int(self.cuts.pop(0) * len(content))]
        return 416 if start >= len(content) else 206 if start else 200, headers, body

    @contextlib.contextmanager
    def serving(self, host, tls=None):
        """Yields the host's address."""
        hub = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = hub.answer(host, self)
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
            server.shutdown()


@contextlib.contextmanager
def mock_hub(repositories, home, monkeypatch):
    """A hub that HF_ENDPOINT names, with an empty cache in `home`."""
    hub = Hub(repositories)
    for name in (
        "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE",
        "HF_HUB_OFFLINE",
        "HF_TOKEN",
        "http_proxy",
        "https_proxy",
        "all_proxy",
        "no_proxy",
    ):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with hub.serving("hub") as hub.endpoint, hub.serving("storage") as hub.storage:
        monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
        monkeypatch.setenv("HF_HOME", str(home))
        yield hub


def published(name, folder):
    """The files of a repository of timm's, with random weights."""
    import timm
    from timm.models._hub import save_for_hf

    save_for_hf(timm.create_model(name), folder, safe_serialization=True)
    return {file: (folder / file).read_bytes() for file in ["config.json", "model.safetensors"]}
