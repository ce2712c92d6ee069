"""What a run of a strategy gives back: in fedvrl's terms, and in Flower's."""

from collections import Counter
from dataclasses import dataclass
from typing import Generic, Self

import numpy as np
from flwr.app import Array, ArrayRecord, MetricRecord
from flwr.serverapp.strategy import Result

from fedvrl.evaluation.quality import Quality
from fedvrl.evaluation.results import MethodResult, RunFacts
from fedvrl.linkage.links import LinkageFacts
from fedvrl.privacy.disclosure import Entry
from strategies.protocols.models import Trained
from strategies.rounds import T


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What a finished run leaves with the coordinator, which a ``host`` party may be."""

    run_id: str
    value: T
    facts: RunFacts
    linkage: LinkageFacts | None
    warnings: tuple[str, ...]
    transcript: tuple[Entry, ...]
    rounds: int
    seconds: float
    host: str | None = None

    @property
    def bytes(self) -> int:
        """The traffic between machines."""
        return sum(e.bytes for e in self.transcript if self.host not in (e.sender, e.receiver))

    def result(self, quality: Quality | None) -> MethodResult:
        """This run's entry in the results, given how well its model scored."""
        return MethodResult(
            **dict(quality or {}),
            seconds=self.seconds,
            bytes=self.bytes,
            rounds=self.rounds,
            linkage=self.linkage,
            facts=self.facts,
            warnings=self.warnings,
            transcript=self.transcript,
        )


@dataclass(kw_only=True, repr=False)
class ProtocolResult(Result, Generic[T]):
    """Flower's result, with the whole ``outcome``.

    ``arrays`` has a linear model's ``intercept`` and ``weights/PARTY``, as far as the coordinator
    learns them. Each round's metrics have its ``round-bytes``. The last one's also have the run's
    ``bytes`` and ``seconds``, and its ``links`` if it linked.
    """

    outcome: Outcome[T]

    @classmethod
    def of(cls, outcome: Outcome[T]) -> Self:
        traffic = Counter[int]()
        for entry in outcome.transcript:
            traffic[entry.round] += entry.bytes
        rounds = range(1, outcome.rounds + 1)
        metrics = {number: MetricRecord({"round-bytes": traffic[number]}) for number in rounds}
        metrics[outcome.rounds].update(bytes=outcome.bytes, seconds=outcome.seconds)
        if outcome.linkage and "links" in outcome.linkage:
            metrics[outcome.rounds]["links"] = outcome.linkage["links"]
        arrays, model = ArrayRecord(), outcome.value
        if isinstance(model, Trained) and any(
            map(np.any, [model.intercept, *model.weights.values()])
        ):
            arrays["intercept"] = Array(np.atleast_1d(model.intercept))
            for party, weights in model.weights.items():
                arrays[f"weights/{party}"] = Array(weights)
        return cls(arrays=arrays, train_metrics_clientapp=metrics, outcome=outcome)
