import asyncio

from semel_core.runtime.batching import Batcher


class Peer:
    """Answers each batch when told to."""

    def __init__(self, **limits):
        self.batches, self.answers = asyncio.Queue(), asyncio.Queue()
        self.batcher = Batcher(self.send, **{"max_items": 100, "max_bytes": 100} | limits)

    async def send(self, items):
        self.batches.put_nowait(items)
        if isinstance(answer := await self.answers.get(), Exception):
            raise answer
        return answer


async def test_items_gather_while_a_batch_is_under_way_up_to_its_limits():
    peer = Peer(max_items=3)
    futures = [peer.batcher.submit("first", 0)]
    assert await peer.batches.get() == ["first"]
    futures += [peer.batcher.submit(item, size) for item, size in zip("abcdef", (0, 0, 0, 60, 60, 0), strict=True)]
    for answer in (["FIRST"], list("ABC"), list("DE"), ["F"]):
        peer.answers.put_nowait(answer)
    assert await asyncio.gather(*futures) == ["FIRST", *"ABCDEF"]


async def test_one_item_can_fail_or_be_cancelled_alone():
    peer, error = Peer(), ValueError()
    failed, cancelled, fine = (peer.batcher.submit(item, 0) for item in "abc")
    cancelled.cancel()
    peer.answers.put_nowait([error, "B", "C"])
    assert await asyncio.gather(failed, fine, return_exceptions=True) == [error, "C"]


async def test_a_failed_batch_fails_what_waits_and_the_next_one_starts_afresh():
    peer, error = Peer(max_items=1), OSError()
    futures = [peer.batcher.submit(item, 0) for item in "ab"]
    peer.answers.put_nowait(error)
    assert await asyncio.gather(*futures, return_exceptions=True) == [error, error]
    peer.answers.put_nowait(["C"])
    assert await peer.batcher.submit("c", 0) == "C"


async def test_a_closed_batcher_leaves_no_task_but_still_sends():
    peer, before = Peer(), asyncio.all_tasks()
    for item in "ab":
        peer.answers.put_nowait([item.upper()])
        assert await peer.batcher.submit(item, 0) == item.upper()
        peer.batcher.close()
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == before
