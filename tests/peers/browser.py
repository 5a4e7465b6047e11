"""Headless Chromium, driven through its DevTools pipe."""

import base64
import itertools
import json
import os
import subprocess


class Page:
    def __init__(self, profile):
        commands, self._commands = os.pipe()
        self._replies, replies = os.pipe()
        flags = (
            "--headless --no-sandbox --disable-gpu --disable-background-networking --remote-debugging-pipe"
        )
        # Chromium wants the pipe's ends as descriptors 3 and 4.
        self._process = subprocess.Popen(
            ["bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "-", "chromium", *flags.split()]
            + ["--hide-scrollbars", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"],
            stdin=commands,
            stdout=replies,
            stderr=subprocess.DEVNULL,
        )
        os.close(commands)
        os.close(replies)
        self._unread, self._ids, self._session, self._events = b"", itertools.count(1), {}, []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Network", "Runtime", "Log":
            self._call(f"{domain}.enable")

    def close(self):
        self._process.terminate()
        self._process.wait()

    def _receive(self):
        while b"\0" not in self._unread:
            more = os.read(self._replies, 1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def _call(self, method, **params):
        number = next(self._ids)
        os.write(
            self._commands,
            json.dumps({"id": number, "method": method, "params": params} | self._session).encode() + b"\0",
        )
        while (reply := self._receive()).get("id") != number:
            pass
        return reply["result"]

    def open(self, path, width):
        """Returns what went to the console, and every request but those for the file and its own data."""
        self._call(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False
        )
        self._events.clear()
        assert path.exists()  # Or Chromium's own error page would pass.
        self._call("Page.navigate", url=path.as_uri())
        while not any(event["method"] == "Page.loadEventFired" for event in self._events):
            self._receive()
        self.evaluate("0")
        noisy = "Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"
        requests = [
            e["params"]["request"]["url"] for e in self._events if e["method"] == "Network.requestWillBeSent"
        ]
        return [e for e in self._events if e["method"] in noisy] + [
            url for url in requests[1:] if not url.startswith("data:")
        ]

    def evaluate(self, expression):
        return self._call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def screenshot(self, path):
        size = self._call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self._call("Page.captureScreenshot", captureBeyondViewport=True, clip=size | {"scale": 1})
        path.write_bytes(base64.b64decode(shot["data"]))
