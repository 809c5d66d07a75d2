"""Reading a report as a browser without scripts would."""

import base64
import re
from collections import defaultdict
from html.parser import HTMLParser
from xml.etree import ElementTree


class Page(HTMLParser):
    """`tables[section][name, sublabel]` is a row by its headings, and `asides` its warning."""

    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.pictures = path.read_text("utf-8"), set(), []
        self.tables, self.asides = defaultdict(dict), defaultdict(dict)
        self._parts, self._section, self._tag, self._cells = [], None, None, None
        self.feed(self.source)
        self.text = " ".join("".join(self._parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._tag = tag
        self._parts.append(" ")
        if tag == "section":
            self._section = dict(attributes)["id"]
        elif tag == "tr":
            self._cells, self._beneath = [], {"small": "", "em": ""}
        elif tag in ("th", "td"):
            self._cells.append("")
        elif tag == "img":
            kind, encoded = dict(attributes)["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            svg = base64.b64decode(encoded)
            links = re.findall(rb'href="(.*)', svg)
            assert all(link.startswith((b"#", b"data:")) for link in links)
            self.pictures.append(list(ElementTree.fromstring(svg).itertext()))

    def handle_endtag(self, tag):
        self._tag = None
        if tag == "tr":
            self._last, self._cells = self._cells, None
            if "bdi" in self._beneath:
                key = (self._last[0], self._beneath["small"])
                cells = zip(self._headings[1:], self._last[1:], strict=True)
                self.tables[self._section][key] = dict(cells)
                self.asides[self._section][key] = self._beneath["em"]
        elif tag == "thead":
            self._headings = self._last

    def handle_data(self, data):
        if self._tag in ("script", "style"):
            return
        self._parts.append(data)
        if self._cells and self._tag in ("small", "em", "bdi"):
            self._beneath[self._tag] = data
        if self._cells and self._tag in ("th", "td", "bdi"):
            self._cells[-1] += data

    def row(self, section, name, sublabel=""):
        return self.tables[section][name, sublabel]

    def count_pictures(self, text):
        return sum(text in texts for texts in self.pictures)


def ends(interval):
    return [float(each) for each in interval.split(" to ")]
