"""A proxy in front of the tests' S3 server, which can lose replies, add latency and count requests."""

import contextlib
import http.client
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def s3_proxy(endpoint, latency=0.0):
    """`loses(method)` is called once the server has done the work, and says whether its reply is lost."""
    state = SimpleNamespace(requests=[], loses=lambda method: False)

    class Relay(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.requests.append((self.command, self.path))
            time.sleep(latency)
            with contextlib.closing(http.client.HTTPConnection(urlsplit(endpoint).netloc)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                reply = upstream.getresponse()
                content = reply.read()
            if state.loses(self.command):
                self.close_connection = True
                return
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("transfer-encoding", "content-length", "connection"):
                    self.send_header(name, value)
            self.send_header("Content-Length", reply.getheader("Content-Length") or len(content))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with _Server(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield state
        finally:
            server.shutdown()
