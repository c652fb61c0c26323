"""Phone numbers that their country's numbering plan allows."""

import phonenumbers
from phonenumbers import PhoneNumberFormat, PhoneNumberType

from tests.corpus.characters import digits, grouped

REGIONS = "GB DE FR ES IT NL SE CH PL TR RU IN JP KR SG HK TW MY TH VN ID PH AU NZ BR MX ZA NG AE IL"
MOBILE_PREFIXES = "130 131 133 135 136 137 138 139 147 150 152 158 159 166 173 177 180 186 188 191 198 199"
CHINESE_AREAS = "010 020 021 022 023 025 027 028 029 0755 0571 0512 0532 0592 0731 0351 0871 0991 0574 0898"
_NOBODYS = (PhoneNumberType.UNKNOWN, PhoneNumberType.TOLL_FREE, PhoneNumberType.SHARED_COST)


def _valid(make, region):
    while phonenumbers.number_type(phonenumbers.parse(text := make(), region)) in _NOBODYS:
        pass
    return text


def mobile_digits(rng):
    return _valid(lambda: rng.choice(MOBILE_PREFIXES.split()) + digits(rng, 8), "CN")


def chinese_mobile(rng):
    country = rng.choice([""] * 12 + ["+86", "+86 ", "+86 ", "+86-", "0086 ", "(+86) ", "86-"])
    return country + grouped(mobile_digits(rng), (3, 4), rng.choice(["", "", "", " ", "-"]))


def chinese_landline(rng):
    def make():
        area = rng.choice(CHINESE_AREAS.split())
        long = len(area) == 3 or area in ("0755", "0571", "0512", "0532", "0731", "0871", "0574", "0898")
        return f"{area} {rng.choice('235678')}{digits(rng, 7 if long else 6)}"

    area, local = _valid(make, "CN").split()
    head, tail = local[:-4], local[-4:]
    return rng.choice(
        [
            *[f"{area}-{local}"] * 3,
            f"{area} {local}",
            f"{area}{local}",
            f"({area}) {head} {tail}",
            f"（{area}）{local}",
            f"{area}-{head}-{tail}",
            f"+86 {area[1:]} {head} {tail}",
        ]
    )


def _north_american_digits(rng):
    return _valid(lambda: rng.choice("23456789") + digits(rng, 9), "US")


def north_american(rng):
    shape = rng.choice(
        ["({}) {}-{}", "{}-{}-{}"] * 3
        + ["({}){}-{}", "{}.{}.{}", "{} {} {}", "1-{}-{}-{}", "+1 {} {} {}", "+1 ({}) {}-{}", "+1{}{}{}"]
    )
    return shape.format(*grouped(_north_american_digits(rng), (3, 3), " ").split())


def _abroad(rng):
    region = rng.choice(REGIONS.split())
    line = rng.choice([PhoneNumberType.MOBILE, PhoneNumberType.FIXED_LINE])
    example = phonenumbers.example_number_for_type(region, line)
    stem = phonenumbers.format_number(example, PhoneNumberFormat.E164)[:-5]
    return phonenumbers.parse(_valid(lambda: stem + digits(rng, 5), None))


def international(rng):
    parsed = _abroad(rng)
    spaced = phonenumbers.format_number(parsed, PhoneNumberFormat.INTERNATIONAL)
    country, rest = spaced.split(" ", 1)
    shapes = [spaced, phonenumbers.format_number(parsed, PhoneNumberFormat.E164)] * 4
    shapes += [spaced.replace(" ", "-"), f"({country}) {rest}", f"00{spaced[1:]}"]
    if country in ("+44", "+49", "+33", "+31", "+41", "+61"):
        shapes += [f"{country} (0){rest}"] * 2
    return rng.choice(shapes)


def national(rng):
    """Returns a number in its national format, which only a word before it shows to be a phone number."""
    if rng.random() < 0.25:
        return _north_american_digits(rng)
    return phonenumbers.format_number(_abroad(rng), PhoneNumberFormat.NATIONAL)


def usual_in(language):
    weights = {"en": (2, 1, 8, 6), "zh": (11, 4, 1, 2)}[language]
    makers = (chinese_mobile, chinese_landline, north_american, international)
    return lambda rng: rng.choices(makers, weights)[0](rng)
