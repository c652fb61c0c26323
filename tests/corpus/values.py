"""Identity numbers, cards, accounts and addresses, all made up."""

import datetime
import ipaddress
import string

from stdnum import iban as ibans
from stdnum import luhn

from tests.corpus.characters import UPPER, chars, digits, grouped

COUNTIES = "110105 120101 130102 210102 310115 320106 330106 350203 370202 420106 440305 500103 510107 610113"
# The first and last prefix of a range, and the length of its numbers.
ISSUERS = [
    *[(4, 4, 16)] * 4,
    *[(51, 55, 16)] * 2,
    (2221, 2720, 16),
    (34, 34, 15),
    (37, 37, 15),
    (6011, 6011, 16),
    (65, 65, 16),
    (3528, 3589, 16),
    (36, 36, 14),
    *[(622126, 622925, 16), (621700, 622848, 19)] * 2,
]
# What follows the check digits: n is a digit, a is a letter and c is either.
ACCOUNTS = {
    "DE": "n" * 18,
    "GB": "aaaa" + "n" * 14,
    "FR": "n" * 23,
    "NL": "aaaa" + "n" * 10,
    "ES": "n" * 20,
    "IT": "a" + "n" * 22,
    "CH": "n" * 17,
    "AT": "n" * 16,
    "IE": "aaaa" + "n" * 14,
    "PL": "n" * 24,
    "NO": "n" * 11,
    "SE": "n" * 20,
    "LU": "nnn" + "c" * 13,
    "AE": "n" * 19,
    "TR": "n" * 22,
    "MT": "aaaa" + "n" * 5 + "c" * 18,
}
GIVEN = "maria james wei li.na chen priya omar sofia j tom xiaoming anna-lena yuki noah fatima"
FAMILY = "garcia smith zhang wang patel haddad rossi nguyen mueller tanaka oconnor kowalski"
DOMAINS = (
    "gmail.com outlook.com yahoo.co.uk proton.me 163.com 126.com foxmail.com sina.com.cn example.org "
    "mail.northwind.io cs.example.edu acme-corp.de huaxin.cn studio.design fastmail.fm icloud.com"
)


def resident_id(rng):
    born = datetime.date(1945, 1, 1) + datetime.timedelta(rng.randrange(27000))
    body = f"{rng.choice(COUNTIES.split())}{born:%Y%m%d}{rng.randint(1, 999):03}"
    total = sum(int(digit) * 2 ** (17 - place) for place, digit in enumerate(body))
    whole = body + "10X98765432"[total % 11].replace("X", rng.choice("XXx"))
    return grouped(whole, rng.choice([(6, 8), (6, 8), (6, 4, 4)]), rng.choice(["", "", "", "", " ", "-"]))


def ssn(rng, separators=("-", "-", "-", " ", "")):
    area = rng.choice([each for each in range(1, 900) if each != 666])
    return rng.choice(separators).join(
        [f"{area:03}", f"{rng.randint(1, 99):02}", f"{rng.randint(1, 9999):04}"]
    )


def with_luhn(body):
    return body + luhn.calc_check_digit(body)


def card(rng):
    first, last, length = rng.choice(ISSUERS)
    prefix = str(rng.randint(first, last))
    whole = with_luhn(prefix + digits(rng, length - len(prefix) - 1))
    return grouped(whole, (4, 6) if length < 16 else (4, 4, 4, 4), rng.choice(["", "", " ", " ", "-"]))


def iban(rng):
    country, shape = rng.choice(list(ACCOUNTS.items()))
    alphabets = {"n": string.digits, "a": string.ascii_uppercase, "c": UPPER}
    while True:  # Some countries have a check digit of their own inside.
        account = "".join(rng.choice(alphabets[each]) for each in shape)
        whole = country + ibans.calc_check_digits(f"{country}00{account}") + account
        if ibans.is_valid(whole):
            typed = grouped(whole, [4] * 8, rng.choice(["", " "] * 4 + ["-"]))
            return typed.lower() if rng.random() < 0.06 else typed


def email(rng):
    given, family = rng.choice(GIVEN.split()), rng.choice(FAMILY.split())
    local = rng.choice(
        [
            f"{given}.{family}",
            f"{given[0]}{family}",
            f"{given}_{family}{digits(rng, 2)}",
            f"{given}+{rng.choice(['shop', 'billing', '2024'])}",
            f"{given.title()}.{family.title()}",
            f"{family}{rng.randint(1960, 2005)}",
        ]
    )
    if rng.random() < 0.1:
        return f"{rng.randrange(10**6, 4 * 10**9)}@qq.com"
    address = f"{local}@{rng.choice(DOMAINS.split())}"
    return address.upper() if rng.random() < 0.03 else address


def ipv4(rng):
    if rng.random() < 0.3:
        network = rng.choice(["192.168", f"10.{rng.randrange(256)}", f"172.{rng.randint(16, 31)}"])
        return f"{network}.{rng.randrange(256)}.{rng.randint(1, 254)}"
    while not (address := ipaddress.IPv4Address(rng.randrange(1 << 24, 224 << 24))).is_global:
        pass
    return str(address)


def ipv6(rng):
    head = rng.choice([0x2001, 0x2408, 0x240E, 0x2600, 0x2A02, 0xFD12])
    groups = [head, *(rng.getrandbits(rng.choice([8, 16, 16])) for _ in range(7))]
    if rng.random() < 0.6:
        start, end = rng.choice([(2, 7), (3, 6), (4, 7), (2, 4)])
        groups[start:end] = [0] * (end - start)
    address = ipaddress.IPv6Address(":".join(f"{each:x}" for each in groups))
    return rng.choice([address.compressed] * 4 + [address.exploded, address.compressed.upper()])


def ip_address(rng):
    return ipv4(rng) if rng.random() < 0.7 else ipv6(rng)


def password(rng):
    word = rng.choice(["Winter", "dragon", "Qwer", "s3cure", "Admin"])
    return rng.choice(
        [chars(rng, string.ascii_letters + string.digits, rng.randint(8, 24))]
        + [f"{word}{mark}{digits(rng, 4)}" for mark in ("", "_", "%40", "!")]
    )
