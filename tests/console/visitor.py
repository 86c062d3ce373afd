"""The console as a browser sees it, without the browser."""

import re
from html.parser import HTMLParser

import httpx

from semel_core.api.tokens import ADMIN, mint
from tests.sink.service import ROOT_KEY

ADMIN_TOKEN = mint(ROOT_KEY, ADMIN)
MARKUP = "</pre></code>\"'><img/src=x/onerror=alert(1)><script>alert(2)</script>{{7*7}}"


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status = response.status_code
        self.text, self.tags, self.links, self.actions = "", [], [], []
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append(tag)
        if tag == "a":
            self.links.append(attributes["href"])
        if attributes.get("method") == "post":
            self.actions.append(attributes["action"])

    def handle_data(self, data):
        self.text += data


class Visitor(httpx.Client):
    """Signs in by link. `home` is the path of its session's pages."""

    def __init__(self, url, token=ADMIN_TOKEN):
        super().__init__(base_url=url, trust_env=False, follow_redirects=True, timeout=30)
        first = self.get("/console/", params={"token": token})
        self.home = first.url.path.removesuffix("/")
        self.form = {"form_token": re.search(r'name="form_token" value="(\w+)"', first.text)[1]}

    def page(self, path="/", **query):
        return Page(self.get(self.home + path, params=query))

    def act(self, path, **query):
        return Page(self.post(self.home + path, params=query, data=self.form))
