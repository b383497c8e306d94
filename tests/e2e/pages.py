"""Reading a report: with a strict parser, and in a real browser."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

TAGS = """html head meta title style body main footer article header section nav a h1 h2 p div span b strong em i small
code pre mark ins del time table thead tr th td svg rect ol ul li dl dt dd details summary""".split()
ATTRIBUTES = "lang charset http-equiv content name class id href role aria-label width height open".split()


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, selector):
        """By one "tag.class.class", where each part may be missing."""
        tag, *classes = selector.split(".")
        found = []
        for child in [child for child in self.children if isinstance(child, Element)]:
            if tag in ("", child.tag) and set(classes) <= set(child.attributes.get("class", "").split()):
                found.append(child)
            found += child.all(selector)
        return found

    def texts(self, selector):
        return [element.text for element in self.all(selector)]

    def section(self, name):
        return next(one for one in self.all("section") if one.attributes["id"].startswith(name + "-"))


class Parser(HTMLParser):
    """Fails on any markup that is not a report's own, and on a link to anywhere but the page itself."""

    def __init__(self):
        super().__init__()
        self.open = [Element("", [])]

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS and all(name in ATTRIBUTES for name, _ in attributes), (tag, attributes)
        self.open[-1].children.append(element := Element(tag, attributes))
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(path):
    parser = Parser()
    parser.feed(path.read_bytes().decode())
    [page] = parser.open
    places = ["#" + one.attributes["id"] for one in page.all("") if "id" in one.attributes]
    assert len(set(places)) == len(places) and {link.attributes["href"] for link in page.all("a")} <= set(places)
    return page


class Browser:
    """Headless Chromium, over its debugging pipe."""

    def __init__(self, home):
        program = shutil.which("chromium")
        assert program, "chromium is not on PATH: run scripts/install-packages test"
        flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --remote-debugging-pipe""".split()
        flags += [f"--user-data-dir={home}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
        self.process = subprocess.Popen(
            ["timeout", "120", "sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *flags, "about:blank"],
            env={"PATH": "/usr/bin:/bin", "HOME": str(home)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pending, self.events, self.session = b"", [], {}
        target = self.ask("Target.createTarget", url="about:blank")
        self.session = self.ask("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.ask(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.pending:
            self.pending += (more := self.process.stdout.read1())
            assert more, "the browser is gone"
        message, _, self.pending = self.pending.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def ask(self, method, **parameters):
        message = {"id": 1, "method": method, "params": parameters, **self.session}
        os.write(self.process.stdin.fileno(), json.dumps(message).encode() + b"\0")
        while "id" not in (answer := self.receive()):
            pass
        return answer["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.ask("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def evaluate(self, expression):
        return self.ask("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def resize(self, width, height=800):
        self.ask("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def close(self):
        self.process.stdin.close()  # at which it exits
        self.process.wait()
        self.process.stdout.close()
