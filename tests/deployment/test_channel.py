"""Delivery that is safe to repeat, whatever the network does to packets."""

import random
import struct

import pytest

from fedvrl.deployment import channel
from fedvrl.deployment.channel import Channel
from fedvrl.errors import MalformedMessage


@pytest.mark.parametrize("seed", range(20))
def test_each_message_arrives_once_and_in_order_though_packets_are_lost_late_or_repeated(
    seed, monkeypatch
):
    monkeypatch.setattr(channel, "_PIECE_BYTES", 40)
    rng = random.Random(seed)
    ends, wires, posted, arrived = (Channel(), Channel()), ([], []), ([], []), ([], [])
    for step in range(3000):
        side = rng.randrange(2)
        if step < 300 and rng.random() < 0.1:
            message = {str(n): rng.randbytes(rng.randrange(60)) for n in range(rng.randint(1, 5))}
            posted[side].append(message)
            ends[side].post(message)
        wires[side].append(ends[side].packet())
        if rng.random() < 0.6:
            packet = rng.choice(wires[side][-3:] if rng.random() < 0.8 else wires[side])
            if (message := ends[1 - side].accept(packet)) is not None:
                arrived[side].append(message)
    for side in 0, 1:
        assert [list(m.items()) for m in arrived[side]] == [list(m.items()) for m in posted[side]]
        assert posted[side] and ends[side].is_idle


def test_no_packet_is_larger_than_the_gate_takes():
    sender = Channel()
    sender.post({str(n) * 64: bytes(5 << 20) for n in range(3)})
    assert 5 << 20 < len(sender.packet()) <= channel.MAX_PACKET_BYTES


def test_a_message_past_the_limit_is_refused_at_its_first_piece(monkeypatch):
    monkeypatch.setattr(channel, "_PIECE_BYTES", 40)
    sender, receiver, message = Channel(), Channel(), {str(n): bytes(30) for n in range(9)}
    sender.post(message)
    monkeypatch.setattr(channel, "MAX_BYTES", 200)
    with pytest.raises(channel.MessageTooLarge, match="past the limit"):
        receiver.accept(sender.packet())
    with pytest.raises(channel.MessageTooLarge):
        receiver.post(message)
    assert receiver.is_idle


@pytest.mark.parametrize("announced", [0, 50, 1000])
def test_a_message_must_be_of_the_size_that_it_announced(monkeypatch, announced):
    monkeypatch.setattr(channel, "_PIECE_BYTES", 40)
    sender, receiver = Channel(), Channel()
    sender.post({str(n): bytes(30) for n in range(3)})
    with pytest.raises(MalformedMessage, match="size that it announced"):
        receiver.accept(sender.packet()[:-8] + announced.to_bytes(8, "little"))
        for _ in range(2):
            sender.accept(receiver.packet())
            receiver.accept(sender.packet())


def test_a_packet_that_is_damaged_or_out_of_turn_is_refused():
    sender = Channel()
    sender.post({"a": b"content"})
    good = sender.packet()
    confirms_too_much, skips_ahead = struct.pack("<QQB", 1, 0, 0), struct.pack("<QQB", 0, 1, 2)
    for packet in b"", good[:-1], good + b"x", confirms_too_much, skips_ahead:
        with pytest.raises(MalformedMessage):
            Channel().accept(packet)
    with pytest.raises(MalformedMessage, match="out of turn"):
        Channel().accept(good, expecting=False)
    assert Channel().accept(good) == {"a": b"content"}
