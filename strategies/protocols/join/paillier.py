"""The Paillier engine. The coordinator handles only ciphertexts until the masked moments open."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import islice
from math import prod

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.paillier.arithmetic import (
    Ciphertexts,
    ciphertexts_from_bytes,
    mask,
    residues_from_bytes,
    total,
    unmask,
)
from fedvrl.crypto.paillier.keypair import PublicKey
from fedvrl.join import paillier as steps
from fedvrl.join.layout import Layout, Product, count_packing
from fedvrl.join.one_time_pad import Digits
from fedvrl.messages.join.paillier import (
    DecryptCounts,
    DecryptMoments,
    DecryptPadded,
    EncryptedRows,
    EncryptMarks,
    EncryptRows,
    MultiplyRows,
)
from fedvrl.messages.steps import Step
from fedvrl.methods import Solver
from strategies.protocols.join import Join, expect_shape
from strategies.protocols.opening import publish_keys
from strategies.rounds import Protocol, ask, ask_all, together


class PaillierJoin(Join):
    @cached_property
    def layout(self) -> Layout:
        return Layout.of(
            self.outlines, self.run.key_bits, blind=self.run.plan.solver is Solver.BLIND
        )

    def key(self, party: int) -> PublicKey:
        return self.keys.public[self.run.names[party]]

    def begin(self, merge_small: bool) -> Protocol[None]:
        self.keys, self._marks = yield from together(
            publish_keys(self.run, "join", self.run.names),
            ask(dict.fromkeys(self.run.names if merge_small else (), EncryptMarks())),
        )

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        bits = self.run.key_bits
        packings = {
            n: count_packing(size, len(self.counted[n]), bits) for n, size in checks.items()
        }
        sums = {}
        for name, packing in packings.items():
            key, shape = self.keys.public[name], (self.shapes[name].rows, packing.plaintexts)
            marks = ciphertexts_from_bytes(key, self._marks.pop(name), shape)
            sums[name] = total(key, marks[self.counted[name]])
        opened = yield from self._open_masked(sums, lambda data: DecryptCounts(ciphertexts=data))
        return {name: packings[name].unpack(opened[name])[0].tolist() for name in checks}

    def moments(self) -> Protocol[Int64s]:
        return steps.assemble(self.layout, (yield from self._opened(DecryptMoments)))

    def padded_moments(self) -> Protocol[Digits]:
        opened = yield from self._opened(DecryptPadded)
        return Digits.of_plaintexts(self.layout, opened, opened=True)

    def _encrypted_moments(self) -> Protocol[dict[Product, Ciphertexts]]:
        """Two rounds. Each product's result has shape (multiplier's terms, plaintexts, limbs)."""
        layout, names = self.layout, self.run.names
        sent = yield from ask_all(self.run, EncryptRows(keys=self.keys.published))
        requests = {
            name: MultiplyRows(
                ciphertexts=tuple(self._lay_out(p, sent) for p in layout.multiplied_by(party))
            )
            for party, name in enumerate(names)
        }
        del sent
        replies = yield from ask(requests)
        results = {}
        for party, name in enumerate(names):
            products, received = layout.multiplied_by(party), replies[name]
            expect_shape(name, (len(received),), (len(products),))
            for product, data in zip(products, received, strict=True):
                key, shape = self.key(product.holder), layout.result_shape(product)
                results[product] = ciphertexts_from_bytes(key, data, shape)
        return results

    def _opened(
        self, step: type[DecryptMoments | DecryptPadded]
    ) -> Protocol[dict[Product, list[int]]]:
        """Three rounds. In the last, each holder decrypts the masked results under its key."""
        encrypted = yield from self._encrypted_moments()
        held = {name: self.layout.held_by(party) for party, name in enumerate(self.run.names)}
        opened = yield from self._open_masked(
            {name: np.vstack([np.vstack(list(encrypted[p])) for p in held[name]]) for name in held},
            lambda data: step(ciphertexts=data),
        )
        plaintexts = {}
        for name, products in held.items():
            stream = iter(opened[name])
            for product in products:
                plaintexts[product] = list(islice(stream, prod(self.layout.result_shape(product))))
        return plaintexts

    def _lay_out(self, product: Product, sent: Mapping[str, EncryptedRows]) -> bytes:
        layout, names, key = self.layout, self.run.names, self.key(product.holder)
        encrypted = {}
        for source in product.sources:
            reply = sent[names[source]]
            data, packing = (
                (reply.for_others, layout.for_others(source))
                if source == product.holder
                else (reply.for_itself, layout.for_itself(source))
            )
            shape = self.outlines[source].rows, packing.plaintexts
            encrypted[source] = ciphertexts_from_bytes(key, data, shape)
        doing = f"The coordinator hides the links from {names[product.multiplier]}"
        rows = list(self.rows.values())
        return steps.lay_out(key, layout, product, encrypted, rows, doing).tobytes()

    def _open_masked(
        self, held: Mapping[str, Ciphertexts], request: Callable[[bytes], Step[bytes]]
    ) -> Protocol[dict[str, list[int]]]:
        keys = self.keys.public
        masked = {name: mask(keys[name], ciphertexts) for name, ciphertexts in held.items()}
        replies = yield from ask({name: request(masked[name][0].tobytes()) for name in held})
        opened = {}
        for name, (_, masks) in masked.items():
            residues = residues_from_bytes(keys[name], replies[name], len(masks))
            opened[name] = unmask(keys[name], residues, masks)
        return opened
