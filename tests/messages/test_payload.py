import json
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from clients.protocols.join.inputs import JoinInput
from fedvrl.errors import MalformedMessage
from fedvrl.features.terms import LABEL
from fedvrl.messages import payload as wire
from fedvrl.messages.models import DeliverModel
from fedvrl.messages.opening import Greeting, Hello, SealSecret
from fedvrl.messages.payload import Payload, decode, encode

Done, SealedSecrets = DeliverModel.Reply, SealSecret.Reply
MATRIX = JoinInput(matrix=np.arange(12, dtype=np.int16).reshape(4, 3), terms=(LABEL,) * 3)
SAMPLES = [
    encode(MATRIX),
    encode(Done(value=None)),
    encode(DeliverModel(weights=np.array([0.5, -2.0]), intercept=1.0)),
    encode(Hello.Reply(party="bank", public_key=bytes(64), nonce=bytes(32))),
]


def framed(header, body=b"", version=wire.VERSION):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<4sHI", b"FVRL", version, len(text)) + text + body


def weights(blob, body):
    fields = {"weights": {"\0": blob}}
    return framed({"kind": "deliver-weights", "size": len(body), "fields": fields}, body)


@given(
    arrays.arrays(arrays.integer_dtypes(), arrays.array_shapes(min_dims=2, max_dims=2, min_side=0))
)
def test_arrays_survive_in_any_layout_and_byte_order(matrix):
    sent = JoinInput(matrix=matrix.T, terms=(LABEL,) * len(matrix))
    np.testing.assert_array_equal(decode(encode(sent), JoinInput).matrix, matrix.T)


@given(st.dictionaries(st.text(min_size=1).filter(lambda key: key != "\0"), st.binary()))
def test_text_and_bytes_survive(sealed):
    assert decode(encode(SealedSecrets(value=sealed)), SealedSecrets).value == sealed


@pytest.mark.parametrize("data", SAMPLES, ids=range(len(SAMPLES)))
def test_every_truncation_and_any_extension_is_refused(data):
    for damaged in [data[:end] for end in range(len(data))] + [data + b"\0", data + bytes(8)]:
        with pytest.raises(MalformedMessage):
            decode(damaged, Payload)


@settings(max_examples=400)
@given(st.sampled_from(SAMPLES), st.data())
def test_a_changed_byte_gives_a_payload_or_a_refusal_and_nothing_else(data, draws):
    damaged = bytearray(data)
    damaged[draws.draw(st.integers(0, len(data) - 1))] = draws.draw(st.integers(0, 255))
    try:
        assert isinstance(decode(bytes(damaged), Payload), Payload)
    except MalformedMessage as refusal:
        assert str(refusal).endswith(".")


@given(st.integers(0, 65535).filter(lambda version: version != wire.VERSION))
def test_another_version_is_named(version):
    with pytest.raises(MalformedMessage, match=f"version {version},"):
        decode(framed({"kind": "done", "size": 0, "fields": {}}, version=version), Done)


@given(st.lists(st.integers(-(2**70), 2**70), max_size=5).filter(lambda shape: shape != [2]))
def test_a_shape_that_the_bytes_do_not_fill_is_refused_without_allocating(shape):
    assert len(decode(weights(["<f8", [2], 0], bytes(16)), DeliverModel).weights) == 2
    with pytest.raises(MalformedMessage):
        decode(weights(["<f8", shape, 0], bytes(16)), DeliverModel)


@pytest.mark.parametrize("dtype", ["|O", "<i8", "<U2", ["<f8"], None])
def test_an_array_of_objects_or_of_another_type_is_refused(dtype):
    with pytest.raises(MalformedMessage):
        decode(weights([dtype, [2], 0], bytes(16)), DeliverModel)


def test_numbers_must_be_finite():
    with pytest.raises(MalformedMessage, match="finite"):
        decode(weights(["<f8", [1], 0], np.array([np.nan]).tobytes()), DeliverModel)


def test_one_blob_cannot_stand_for_many():
    blob = {"\0": ["bytes", [8], 0]}
    header = {"kind": "sealed-secrets", "size": 8, "fields": {"value": {"a": blob, "b": blob}}}
    with pytest.raises(MalformedMessage):
        decode(framed(header, bytes(8)), SealedSecrets)


def test_an_oversized_or_bottomless_header_is_refused():
    with pytest.raises(MalformedMessage, match="larger"):
        decode(framed(b" " * (wire.MAX_HEADER_BYTES + 1)), Payload)
    with pytest.raises(MalformedMessage, match="damaged"):
        decode(framed(b"[" * 1_000_000), Payload)


def test_another_kind_than_the_one_due_is_refused():
    with pytest.raises(MalformedMessage, match='"greeting"'):
        decode(encode(Done(value=None)), Greeting)


def test_neither_a_refusal_nor_a_repr_quotes_a_value():
    fields = {"weights": "Alice Smith", "Alice Smith": 1}
    with pytest.raises(MalformedMessage, match="weights") as refusal:
        decode(framed({"kind": "deliver-weights", "size": 0, "fields": fields}), DeliverModel)
    assert "Alice" not in str(refusal.value)
    assert "Alice" not in repr(SealedSecrets(value={"bank": b"Alice"}))
