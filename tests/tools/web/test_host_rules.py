"""The host rules, with no connection made or name looked up."""

import pytest

from perdure.core import hosts
from perdure.core.problems import BadValue
from perdure.tools.base import ToolRefused
from perdure.tools.web.host_rules import HostRules
from tests.tools.web.site import Names, place_in

PUBLIC = "93.184.215.14"


async def public(name):
    return [PUBLIC]


@pytest.mark.parametrize(
    ("source", "name", "port", "allowed"),
    [
        ("example.com", "EXAMPLE.com.", 8443, True),
        ("example.com", "www.example.com", 443, True),
        ("example.com", "api.example.com", 443, False),
        ("example.com", "example.com.other.test", 443, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, True),
        ("*.example.com", "badexample.com", 443, False),
        ("example.com:8080", "example.com", 443, False),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("*", "anything.test", 443, True),
        ({"url": "http://example.com/a"}, "example.com", 443, True),
        ({"url": "http://example.com/a"}, "example.com", 22, False),
        ({"feed": "https://example.com:8443/a"}, "example.com", 8443, True),
        ({"file": "notes.md"}, "example.com", 443, False),
    ],
)
async def test_a_contract_reaches_the_hosts_of_its_sources(tmp_path, source, name, port, allowed):
    reach = HostRules.of(place_in(tmp_path, source), public)
    if allowed:
        assert await reach.addresses(name, port) == [PUBLIC]
    else:
        with pytest.raises(ToolRefused, match="not a host of this contract"):
            await reach.addresses(name, port)


async def test_an_input_can_name_a_host_and_no_wildcard(tmp_path):
    source = {"url": "{input.page}"}
    reach = HostRules.of(place_in(tmp_path, source, inputs={"page": "https://a.test/x"}), public)
    assert await reach.addresses("a.test", 443) == [PUBLIC]
    assert not HostRules.of(place_in(tmp_path, source, inputs={"page": "https://*/x"})).hosts


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "192.0.0.100", "224.0.0.1", "255.255.255.255", "::1", "::", "fe80::1%1"),
        *("fd00::1", "fec0::1", "ff02::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1"),
        *("2002:a00:1::", "2001::1"),
    ],
)
async def test_an_address_that_is_not_public_is_refused(tmp_path, address):
    for sources in ((), ("*",), ("a.test",)):
        reach = HostRules.of(place_in(tmp_path, *sources), Names({"a.test": [address]}))
        with pytest.raises(ToolRefused, match=r"web\.private_hosts"):
            await reach.addresses("a.test", 80)
        with pytest.raises(ToolRefused):
            await reach.addresses(address, 80)


async def test_of_mixed_addresses_only_the_public_ones_are_used(tmp_path):
    names = Names({"a.test": ["10.0.0.1", PUBLIC, "2606:2800::1"]})
    reach = HostRules.of(place_in(tmp_path), names)
    assert await reach.addresses("a.test", 80) == [PUBLIC, "2606:2800::1"]


@pytest.mark.parametrize("entry", ["wiki.test", "*.test", "10.0.0.0/8", "10.0.0.7:80"])
async def test_the_settings_can_allow_a_private_host(tmp_path, entry):
    names = Names({"wiki.test": ["10.0.0.7"]})
    config = f"web: {{private_hosts: ['{entry}']}}"
    assert await HostRules.of(place_in(tmp_path, config=config), names).addresses("wiki.test", 80)
    with pytest.raises(ToolRefused, match="not a host of this contract"):
        await HostRules.of(place_in(tmp_path, "b.test", config=config), names).addresses(
            "wiki.test", 80
        )


@pytest.mark.parametrize("name", ["nas", "nas.local", "10.0.0.7", "[fd00::7]"])
async def test_a_contract_can_name_a_host_that_is_plainly_private(tmp_path, name):
    names = Names({name: ["10.0.0.7"]})
    reach = HostRules.of(place_in(tmp_path, f"{name}:81", "*"), names)
    assert await reach.addresses(name, 81)
    with pytest.raises(ToolRefused):
        await reach.addresses(name, 82)


@pytest.mark.parametrize("text", ["a.*.com", "*a.com", "a.com:0", "a.com:99999", "u@a.com", "a..b"])
def test_what_is_no_host_is_refused_with_examples(text):
    with pytest.raises(BadValue, match="cannot be a host"):
        hosts.parse(text)
