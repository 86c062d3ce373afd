import asyncio

from structlog.testing import capture_logs

from semel_core.api.tokens import read_root_keys
from semel_core.runtime import reloading_value
from tests.support.processes import eventually


async def test_each_change_of_a_file_is_logged_once(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading_value, "RELOAD_SECONDS", 0)
    file, reads = tmp_path / "keys", []
    file.write_text("a" * 32)

    def read():
        reads.append(None)
        return read_root_keys(file)

    keys = reloading_value.ReloadingValue("root_keys", read, file)
    following = asyncio.create_task(keys.follow())
    with capture_logs() as logs:
        for content in ("short", "still short", None, "a" * 32, "short"):
            file.write_text(content) if content else file.unlink()
            reads.clear()
            await eventually(lambda: len(reads) > 5)
            assert keys.value == ["a" * 32]
    following.cancel()
    events = [line["event"].removeprefix("root_keys_") for line in logs]
    assert events == ["rejected", "rejected", "rejected", "loaded", "rejected"]
