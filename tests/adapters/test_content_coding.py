import gzip
import zlib

import pytest

from adapters.errors import Malformed, TooLarge, UnsupportedEncoding
from adapters.framing.content_coding import Decoder, decodable, decode, zstd

CODINGS = [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)]
each_coding = pytest.mark.parametrize(("coding", "compress"), CODINGS)


@each_coding
def test_every_member_is_decoded_however_it_is_cut(coding, compress):
    body, decoder = compress(b"first ") + compress(b"second"), Decoder(coding, 100)
    assert decode(body, coding.upper(), 12) == b"first second"
    assert b"".join(decoder.feed(bytes([byte])) for byte in body) == b"first second"


@each_coding
def test_one_byte_past_the_bound_is_refused(coding, compress):
    with pytest.raises(TooLarge):
        decode(compress(b"x" * 1001), coding, 1000)


@each_coding
def test_a_damaged_body_is_refused(coding, compress):
    for body in (compress(b"some text")[:-3], b"not compressed at all"):
        with pytest.raises(Malformed, match=coding):
            decode(body, coding, 1000)


@pytest.mark.parametrize("coding", ["mystery", "br", "gzip, gzip"])
def test_other_codings_are_refused(coding):
    with pytest.raises(UnsupportedEncoding):
        decode(b"x", coding, 1000)


def test_a_provider_is_offered_only_what_can_be_inspected():
    assert decodable("br, gzip;q=0.5, *") == "gzip;q=0.5"
    assert decodable("br") == "identity"
