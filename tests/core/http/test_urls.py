import pytest

from semel_core.http import Origin, split_url


@pytest.mark.parametrize(
    ("url", "origin", "authority", "target"),
    [
        ("http://example.test", ("http", "example.test", 80), b"example.test", b"/"),
        ("HTTPS://Example.Test.:443?a=1#b", ("https", "example.test.", 443), b"example.test.", b"/?a=1"),
        ("https://my_app:80/a%2Fb;c?d[]=e+f", ("https", "my_app", 80), b"my_app:80", b"/a%2Fb;c?d[]=e+f"),
        ("http://[::1]:8080/é x?q=é", ("http", "::1", 8080), b"[::1]:8080", b"/%C3%A9%20x?q=%C3%A9"),
        ("http://faß.test/", ("http", "xn--fa-hia.test", 80), b"xn--fa-hia.test", b"/"),
    ],
)
def test_a_url_gives_an_origin_and_a_target(url, origin, authority, target):
    assert split_url(url) == (Origin(*origin), target)
    assert Origin(*origin).authority == authority


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("example.test/secret", "must start with"),
        ("ftp://example.test/secret", "must start with"),
        ("http:///secret", "must start with"),
        ("http://example.test:secret", "host or port"),
        ("http://example.test:0", "host or port"),
        ("http://example.test:65536", "host or port"),
        ("http://a b/", "host or port"),
        ("http://a..b/", "host or port"),
        ("http://" + "a" * 64, "host or port"),
        ("http://[::1/", "host or port"),
        ("http://user:secret@example.test/", "password"),
        ("http://example.test/\r\nsecret", "control character"),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url, reason):
    with pytest.raises(ValueError, match=reason) as failure:
        split_url(url)
    assert "secret" not in str(failure.value)
