"""Addresses, the coordinator's routes, and the status that it attaches to each answer."""

import base64
import re
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from fedvrl.deployment import DEFAULT_PORT
from fedvrl.errors import InputError

EXCHANGE = "/fedvrl/1/exchange"
"""Takes the party's packet and gives the coordinator's, held back while there is nothing in it."""
HEARTBEAT = "/fedvrl/1/heartbeat"
CONFIRM = "/fedvrl/1/confirm"
"""A party's last heartbeat: it has heard how the run ended."""
LEAVE = "/fedvrl/1/leave"
ROUTES = (EXCHANGE, HEARTBEAT, CONFIRM, LEAVE)

HOLD_SECONDS = 10.0
SILENT_SECONDS = 3.0
"""In a service, a role that is silent for so long is away, and requests are turned down."""
STATUS_HEADER = "fedvrl-status"
CHALLENGE_HEADER = "fedvrl-challenge"
_MAX_STATUS_CHARACTERS = 4000

Phase = Literal["waiting", "running", "serving", "finished", "failed"]


def without_remedy(reason: str) -> str:
    """Why a run broke off, for a service, whose roles need not be started again."""
    return reason.removesuffix(" Start every role again.")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, port: int = DEFAULT_PORT) -> Self:
        match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+))(?::([0-9]{1,5}))?", text)
        if not match or int(match[3] or 0) > 65535:
            raise InputError(f'"{text}" is no address. Write HOST, HOST:PORT or [IPV6]:PORT.')
        return cls(match[1] or match[2], int(match[3] or port))

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Status(BaseModel):
    """Only nodes that have signed in are told it.

    A coordinator that ``serves`` listens again after a failure. ``away`` says who has gone quiet.
    """

    model_config = ConfigDict(frozen=True)

    phase: Phase
    text: str = ""
    serves: bool = False
    away: str = ""

    @property
    def is_final(self) -> bool:
        return self.phase in ("finished", "failed")

    def to_header(self) -> str:
        short = self.model_copy(update={"text": self.text[:_MAX_STATUS_CHARACTERS]})
        return base64.b64encode(short.model_dump_json().encode()).decode()

    @classmethod
    def from_header(cls, value: str) -> Self:
        return cls.model_validate_json(base64.b64decode(value))
