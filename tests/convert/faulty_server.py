"""A web server on loopback for the working directory, which can be told to misbehave."""

import contextlib
import http.server
import io
import os
import re
import threading
import urllib.parse


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def send_head(self):
        server = self.server
        path = self.translate_path(self.path)
        if urllib.parse.urlsplit(self.path).query != server.query:
            return self.send_error(403)
        if not os.path.isfile(path):
            return super().send_head()
        self.fault = server.fault(self) if self.command == "GET" else None
        if isinstance(self.fault, int):
            return self.send_error(self.fault)
        info = os.stat(path)
        tag = f'"{info.st_mtime_ns}"'
        if server.checks_tags and self.headers.get("If-Match", tag) != tag:
            return self.send_error(412)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = 0, info.st_size
        if asked and server.takes_ranges:
            start, stop = int(asked[1]), min(int(asked[2]) + 1, stop)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{info.st_size}")
        else:
            self.send_response(200)
        if server.gives_tags:
            self.send_header("ETag", tag)
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        with open(path, "rb") as file:
            file.seek(start)
            return io.BytesIO(file.read(stop - start))

    def copyfile(self, source, output):
        data = source.read()
        fault, self.fault = getattr(self, "fault", None), None
        if fault is not None:
            data = data[: len(data) // 2]
            self.close_connection = True
        self.server.sent.append(len(data))
        output.write(data)
        if fault == "stall":
            self.server.closing.wait(30)


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64
    takes_ranges = gives_tags = checks_tags = True
    query = ""  # What every request must have.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sent = []
        self.closing = threading.Event()
        # Gives None, "drop", "stall" or a status for a request.
        self.fault = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()
