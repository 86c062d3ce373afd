import pytest

from semel_core.formatting import duration, size


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0 B"), (1023, "1023 B"), (1536, "1.5 KiB"), (2**20 - 1, "1.0 MiB"), (2**50, "1024.0 TiB")]
)
def test_sizes(count, text):
    assert size(count) == text


@pytest.mark.parametrize(
    ("seconds", "text"), [(-3, "0s"), (0.4, "0s"), (59.6, "1m"), (200, "3m20s"), (3601, "1h"), (183_600, "2d3h")]
)
def test_durations(seconds, text):
    assert duration(seconds) == text
