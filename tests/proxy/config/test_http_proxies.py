"""Which proxy the environment names for a URL. Nothing here connects."""

import pytest
from yarl import URL

from proxy.config import http_proxies
from proxy.errors import OperatorError

PROXY, OTHER = "http://127.0.0.1:3128", "http://127.0.0.1:3129"


@pytest.fixture
def proxy_for(monkeypatch):
    def choose(url, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        http_proxies.check()
        return str(http_proxies.proxy_for(URL(url)) or "")

    return choose


@pytest.mark.parametrize(
    ("url", "variables", "proxy"),
    [
        ("https://a.invalid", {"ALL_PROXY": PROXY}, PROXY),
        ("http://a.invalid", {"all_proxy": "127.0.0.1:3128"}, PROXY),
        ("https://a.invalid", {"ALL_PROXY": OTHER, "HTTPS_PROXY": PROXY}, PROXY),
        ("https://a.invalid", {"https_proxy": PROXY, "HTTPS_PROXY": OTHER}, PROXY),
        ("https://a.invalid", {"HTTPS_PROXY": "", "ALL_PROXY": PROXY}, PROXY),
        ("https://a.invalid", {"HTTP_PROXY": PROXY}, ""),
        ("http://localhost:8000", {"ALL_PROXY": PROXY}, ""),
        ("http://[::1]:8000", {"ALL_PROXY": PROXY}, ""),
        ("https://a.invalid", {"ALL_PROXY": PROXY, "no_proxy": "a.invalid", "NO_PROXY": "b.invalid"}, ""),
        # A SOCKS proxy that no URL would go through is no fault.
        ("http://a.invalid", {"ALL_PROXY": "socks5://s", "http_proxy": PROXY, "https_proxy": PROXY}, PROXY),
        ("http://a.invalid", {"ALL_PROXY": "socks5://s", "NO_PROXY": "*"}, ""),
    ],
    ids=str,
)
def test_the_variable_of_a_scheme_comes_before_all_proxy(proxy_for, url, variables, proxy):
    assert proxy_for(url, **variables) == proxy


@pytest.mark.parametrize(
    ("entry", "exempt", "proxied"),
    [
        ("a.invalid", "https://x.a.invalid.", "https://xa.invalid"),
        (".A.invalid", "https://a.invalid", "https://a.invalid.test"),
        ("*.a.invalid", "https://x.a.invalid", "https://b.invalid"),
        ("订单.invalid", "https://订单.invalid", "https://b.invalid"),
        ("a.invalid:8443", "https://x.a.invalid:8443", "https://a.invalid"),
        ("a.invalid:443", "https://a.invalid", "http://a.invalid"),
        ("192.0.2.7", "http://192.0.2.7:81", "http://192.0.2.70"),
        ("2.7,192.0.2.8", "http://192.0.2.8", "http://192.0.2.7"),
        ("192.0.2.7:81", "http://192.0.2.7:81", "http://192.0.2.7"),
        ("192.0.2.1/25", "http://192.0.2.127", "http://192.0.2.128"),
        ("0.0.0.0/0", "http://192.0.2.1", "http://a.invalid"),
        ("2001:DB8::1", "http://[2001:db8:0::1]:81", "http://[2001:db8::2]"),
        ("[2001:db8::1]", "http://[2001:db8::1]", "http://192.0.2.1"),
        ("[2001:db8::1]:81", "http://[2001:db8::1]:81", "http://[2001:db8::1]"),
        ("2001:db8:1::/48", "http://[2001:db8:1::9]", "http://[2001:db8:2::9]"),
        ("., 10/8 ,,:80 a.invalid", "http://a.invalid", "http://b.invalid"),
    ],
)
def test_no_proxy_takes_domains_addresses_ranges_and_ports(proxy_for, entry, exempt, proxied):
    assert proxy_for(exempt, ALL_PROXY=PROXY, NO_PROXY=entry) == ""
    assert proxy_for(proxied) == PROXY


@pytest.mark.parametrize("name", ["ALL_PROXY", "https_proxy", "HTTP_PROXY"])
@pytest.mark.parametrize(
    "value", ["socks5h://ida:canary@s:1080", "http://ida:canary", "http://ida:1/canary@s", "ida:canary://@"]
)
def test_a_proxy_that_cannot_be_used_is_refused_by_its_name_alone(proxy_for, name, value):
    with pytest.raises(OperatorError, match=name) as refused:
        proxy_for("http://localhost", **{name: value})
    assert "canary" not in str(refused.value)
