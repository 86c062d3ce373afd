import asyncio
import socket
import threading

from semel_core.http import Pool, split_url
from tests.support.receiver import Receiver


async def test_a_name_that_hangs_holds_up_no_other_and_is_looked_up_once(monkeypatch):
    release, asked, real = threading.Event(), [], socket.getaddrinfo

    def look_up(host, *rest, **options):
        asked.append(host)
        if host == "slow.test":
            release.wait()
        return real("127.0.0.1", *rest, **options)

    async def get(host):
        pool = Pool(split_url(f"http://{host}:{receiver.port}")[0], max_idle=0)
        with await pool.request(b"POST", b"/", [(b"Host", b"x")], deadline=None) as response:
            return response.status

    with Receiver() as receiver:
        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        waiting = asyncio.gather(*(get("slow.test") for _ in range(100)))
        try:
            await asyncio.sleep(0)
            assert await get("quick.test") == 200
        finally:
            release.set()
        assert await waiting == [200] * 100
    assert asked.count("slow.test") == 1
