"""What resembles a sensitive value and is not one. The template around it says what it is."""

import base64
import datetime
import uuid

from stdnum import ean

from tests.corpus.characters import ALNUM, HEX, UPPER, chars, digits, grouped, number
from tests.corpus.credentials import pem
from tests.corpus.phones import mobile_digits
from tests.corpus.values import with_luhn


def moment(rng):
    return datetime.datetime(2015, 1, 1) + datetime.timedelta(seconds=rng.randrange(380_000_000))


def timed(*layouts):
    return lambda rng: moment(rng).strftime(rng.choice(layouts))


def one_of(*texts):
    return lambda rng: rng.choice(texts)


def reference(rng):
    """Returns a reference number.

    A tenth of any digits pass Luhn by chance. Some more are made to, and some look like a mobile number.
    """
    length = rng.randint(10, 20)
    return rng.choice(
        [
            *[number(rng, length)] * 5,
            with_luhn(number(rng, rng.randint(12, 18))),
            mobile_digits(rng),
            f"{moment(rng):%Y%m%d%H%M%S}{digits(rng, rng.choice([2, 4, 6]))}",
            f"{rng.randint(111, 114)}-{digits(rng, 7)}-{digits(rng, 7)}",
            f"{rng.choice(['SO', 'PO-', 'DD', 'INV-', 'NO'])}{number(rng, length)}",
            grouped(number(rng, rng.choice([12, 16])), (4, 4, 4), rng.choice(" -")),
        ]
    )


def tracking(rng):
    return rng.choice(
        [
            f"1Z{chars(rng, UPPER, 6)}{digits(rng, 10)}",
            grouped("9400" + digits(rng, 18), [4] * 5, rng.choice(["", " "])),
            f"{rng.choice(['SF', 'YT', 'JD'])}{number(rng, 13)}",
            f"{rng.choice(['RR', 'EA', 'LX'])}{digits(rng, 9)}{rng.choice(['CN', 'GB', 'DE'])}",
            *(number(rng, length) for length in (10, 12, 14, 15)),
        ]
    )


def barcode(rng, prefix):
    body = prefix + digits(rng, 12 - len(prefix))
    return body + ean.calc_check_digit(body)


def version(rng):
    three = f"{rng.randint(0, 20)}.{rng.randint(0, 30)}.{rng.randint(0, 15)}"
    return rng.choice([three, three, f"{three}-rc.{rng.randint(1, 4)}", f"{three}+{moment(rng):%Y%m%d}"])


def four_parts(rng):
    build = rng.randint(0, rng.choice([9, 200, 7000]))
    return f"{rng.randint(1, rng.choice([12, 130]))}.{rng.randint(0, 9)}.{build}.{rng.randint(0, 150)}"


def price(rng):
    amount = rng.randrange(100, 10 ** rng.randint(4, 12)) / 100
    return rng.choice([f"{amount:,.2f}", f"{amount:.2f}", f"{amount:,.0f}"])


def encoded(rng):
    document = f'{{"page":{rng.randint(1, 900)},"after":"{chars(rng, HEX, 10)}"}}'.encode()
    return base64.b64encode(rng.choice([document, *[rng.randbytes(rng.randint(18, 150))] * 3])).decode()


LOOKALIKES = {
    "ref": reference,
    "tracking": tracking,
    "snowflake": lambda rng: str(rng.randrange(2 * 10**17, 19 * 10**17)),
    "imei": lambda rng: with_luhn(rng.choice(["35", "86"]) + digits(rng, 12)),
    "part": lambda rng: grouped(number(rng, 10), rng.choice([(3, 3), (3, 2), (4, 3), (2, 4)]), "-"),
    "eleven": lambda rng: str(rng.randrange(13 * 10**9, 20 * 10**9)),
    "toll_free": lambda rng: (
        rng.choice(["1-800-", "1-833-", "(888) ", "400-"]) + grouped(number(rng, 7), (3,), "-")
    ),
    "nine": lambda rng: number(rng, 9),
    "epoch": lambda rng: f"{rng.randrange(14 * 10**8, 19 * 10**8)}{digits(rng, rng.choice([0, 3, 3, 6, 9]))}",
    "seconds": lambda rng: f"{rng.randrange(14 * 10**8, 19 * 10**8)}.{digits(rng, rng.choice([3, 6]))}",
    "date": timed("%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%Y.%m.%d", "%Y%m%d", "%m-%d-%Y"),
    "time": timed("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S+08:00", "%d/%m/%Y:%H:%M:%S +0000", "%Y%m%d%H%M%S"),
    "clock": timed("%H:%M:%S", "%H:%M"),
    "uuid": lambda rng: rng.choice([str, str, str.upper])(
        str(uuid.UUID(int=rng.getrandbits(128), version=4))
    ),
    "hash": lambda rng: chars(rng, HEX, rng.choice([12, 32, 40, 64])),
    "fingerprint": lambda rng: grouped(chars(rng, HEX, 40).upper(), [2] * 19, ":"),
    "object": lambda rng: rng.choice(["req_", "chatcmpl-", "msg_", "cus_", "task-"]) + chars(rng, ALNUM, 24),
    "version": version,
    "version4": four_parts,
    "price": price,
    "big": lambda rng: number(rng, rng.randint(9, 13)),
    "spaced": lambda rng: f"{rng.randrange(10**7, 10**11):,}".replace(",", " "),
    "float": lambda rng: repr(rng.uniform(0, rng.choice([1, 1, 1000]))),
    "base64": encoded,
    "public_pem": lambda rng: pem(rng, rng.choice(["PUBLIC KEY", "CERTIFICATE"])),
    "isbn": lambda rng: grouped(barcode(rng, "978"), (3, 1, 3, 5), rng.choice(["", "-"])),
    "barcode": lambda rng: barcode(rng, rng.choice(["690", "400", "501", "49"])),
    "lat": lambda rng: f"{rng.uniform(-60, 70):.{rng.randint(4, 8)}f}",
    "lon": lambda rng: f"{rng.uniform(-180, 180):.{rng.randint(4, 8)}f}",
    "local": one_of("127.0.0.1", "0.0.0.0", "[::1]", "[::]", "127.0.1.1"),
    "n": lambda rng: str(rng.randint(1, 99)),
    "nnn": lambda rng: number(rng, 3),
    "nnnn": lambda rng: number(rng, 4),
    "package": one_of("react", "lodash", "@types/node", "vite", "@babel/core", "express", "left-pad"),
    "word": one_of("logo", "cache", "items", "banner", "face", "data", "feed", "index", "result", "icon"),
    "name": one_of("Maria Garcia", "Tom Reed", "Priya Patel", "Wei Chen", "Omar Haddad", "Anna Koch"),
    "姓名": one_of("张伟", "王芳", "李娜", "刘洋", "陈静", "欧阳明", "赵磊"),
}
