"""A receiver whose 200 breaks the letter of HTTP/1.1 has still taken the message."""

import asyncio

from tests.core.http.test_untidy_responses import UNTIDY
from tests.gateway.parts import App


async def test_an_untidy_200_ends_the_delivery(new_sink):
    answers = iter(UNTIDY.values())

    async def answer(_):
        return next(answers)

    def deliver(url):
        sink = new_sink(url=url)
        sink.publish_many(len(UNTIDY))
        sink.drained()
        assert sink.counters() == ({200: len(UNTIDY)}, 0)

    async with App() as app:
        app.answer = answer
        await asyncio.to_thread(deliver, app.url)
    assert len(app.requests) == len(UNTIDY)
