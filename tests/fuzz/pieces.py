import random
import zlib

from tests.support.streams import cut


def in_pieces(whole, data):
    """Cuts an input into pieces, always at the same places, so that a finding can be repeated."""
    chance = random.Random(zlib.crc32(data))
    count = chance.choice([1, 3, 12, 40])
    return cut(whole, [chance.randrange(len(whole) + 1) for _ in range(count)])
