"""Reading a written page back, as its words and its pictures' words."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree


def drawn_words(source):
    """The texts in a picture, which must be well-formed SVG."""
    picture = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
    return [text.text for text in picture.iter("{http://www.w3.org/2000/svg}text") if text.text]


class Document(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.images, self.parts = [], [], []
        self.feed(markup)
        self.text = " ".join(text for tag, text in self.parts if tag != "style")
        self.headings = [text for tag, text in self.parts if tag in ("h2", "h3")]

    @classmethod
    def at(cls, path):
        return cls(path.read_text(encoding="utf-8"))

    @property
    def drawn(self):
        return [word for image in self.images for word in drawn_words(image["src"])]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "img":
            self.images.append(dict(attributes))

    def handle_data(self, data):
        if data.strip():
            self.parts.append((self.tags[-1], " ".join(data.split())))
