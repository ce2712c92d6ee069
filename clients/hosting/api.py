"""The lead's HTTP API, which follows MLflow's scoring server. It logs no request."""

import asyncio
import base64
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, Self

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from clients.desk import (
    MOST_ROWS,
    MOST_WAITING,
    MOST_WAITING_ROWS,
    Answers,
    Busy,
    Desk,
    Unavailable,
)
from fedvrl.errors import InputError
from fedvrl.report.page import page

MOST_BYTES = 2 << 20
MOST_COLUMNS = 2000

_LOOK_SECONDS = 0.1
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
_LIMITS = (
    f"A request may have {MOST_ROWS:,} rows and {MOST_BYTES >> 20} MiB. Up to {MOST_WAITING} "
    f"requests, with {MOST_WAITING_ROWS:,} rows in all, may wait at once."
)
_FAILURES: dict[int | str, dict[str, Any]] = {
    400: {"description": "The request is malformed, or its rows cannot be scored."},
    401: {"description": "The token is missing or wrong."},
    413: {"description": "The request is too large."},
    429: {"description": "Too many requests are waiting. Try again later."},
    503: {"description": "A role is away, or a partner's cap is spent. Nothing was scored."},
}

Cell = str | int | float | bool | None


class Split(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    columns: list[str]
    data: list[list[Cell]]
    index: list[Cell] = []


class Invocation(BaseModel):
    """The rows to score, in one of two forms, with the columns of the lead's file."""

    model_config = ConfigDict(extra="forbid", strict=True)

    dataframe_records: list[dict[str, Cell]] | None = None
    dataframe_split: Split | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.dataframe_records is None) == (self.dataframe_split is None):
            raise ValueError("needs either dataframe_records or dataframe_split")
        return self

    def table(self) -> Split:
        """A key that a record lacks is a blank."""
        records = self.dataframe_records or []
        columns = sorted({column for record in records for column in record})
        given = self.dataframe_split or Split.model_construct(columns=columns, data=[])
        if max(len(records), len(given.data)) > MOST_ROWS or len(given.columns) > MOST_COLUMNS:
            raise HTTPException(413, f"{_LIMITS} A row may have {MOST_COLUMNS:,} columns.")
        given.data += [[record.get(column) for column in columns] for record in records]
        if not given.data or {*map(len, given.data)} != {len(given.columns)}:
            raise HTTPException(400, "It needs at least one row, with a value for each column.")
        return given


class Predictions(BaseModel):
    """A record for each row, in the order given, with the columns of scores.csv."""

    predictions: list[dict[str, Cell]]


def scoring_api(desk: Desk, token: str) -> ASGIApp:
    app = FastAPI(
        title=f"fedvrl scoring at {desk.study.lead}",
        version=version("fedvrl"),
        description=f"Every route but /health needs the bearer token in api.token. {_LIMITS}",
        docs_url=None,  # FastAPI's own pages load their code from another host
        redoc_url=None,
        exception_handlers={AnyHTTPException: _refused},
    )
    own = CollectorRegistry()
    answered = Counter("fedvrl_requests", "Requests to score.", ["status"], registry=own)
    timed = Histogram("fedvrl_request_seconds", "Time to a score.", buckets=_SECONDS, registry=own)
    Gauge("fedvrl_up", "Whether it can score.", registry=own).set_function(lambda: not desk.trouble)
    refused = Gauge("fedvrl_export_refused", "If its newest was refused.", ["party"], registry=own)

    study = desk.study
    named = [study.party(study.lead).id, *study.linkage.identifiers, "...and each of its features"]
    example = {"dataframe_records": [dict.fromkeys(filter(None, named), "...")]}
    content = {"application/json": {"schema": _schema(Invocation), "example": example}}

    @app.post(
        "/invocations",
        response_model=Predictions,
        response_description=str(Predictions.__doc__),
        responses=_FAILURES,
        openapi_extra={"requestBody": {"required": True, "content": content}},
    )
    async def score(request: Request) -> Response:
        """Score the rows. Each one counts against the partners' caps."""
        began = time.perf_counter()
        try:
            answers = await _answers(desk, _parsed(b"".join([c async for c in _body(request)])))
        except HTTPException as error:
            answered.labels(error.status_code).inc()
            raise
        answered.labels(200).inc()
        timed.observe(time.perf_counter() - began)
        return JSONResponse({"predictions": answers})

    @app.get("/health", responses={503: _FAILURES[503]})
    async def health() -> Response:
        """Answers 200 if it can score. It needs no token, and so gives no reason."""
        return _failure(503, "It cannot score.") if desk.trouble else JSONResponse({"status": "ok"})

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """For Prometheus: requests, drift, the share linked and the scores."""
        for name in desk.study.names[1:]:
            refused.labels(name).set(name in desk.outdated)
        watched = desk.watch.metrics() if desk.watch else ""
        return Response(generate_latest(own).decode() + watched, media_type=_PROMETHEUS)

    @app.get("/watch", response_class=HTMLResponse)
    def watch() -> Response:
        """A page of drift, the share linked and the scores, by day."""
        return HTMLResponse(desk.watch.page()) if desk.watch else _failure(503, desk.trouble)

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return HTMLResponse(page("api", api=app.openapi()))

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        """No body is read before the token is checked."""
        if scope["path"] == "/health" or _has_token(Request(scope), token):
            with suppress(ClientDisconnect):
                await app(scope, receive, send)
        else:
            answered.labels(401).inc()
            refusal = _failure(401, "Send the token in api.token, as Authorization: Bearer TOKEN.")
            refusal.headers["www-authenticate"] = "Basic" if scope["method"] == "GET" else "Bearer"
            await refusal(scope, receive, send)

    return guarded


def _has_token(request: Request, token: str) -> bool:
    """A browser may give it as a password, but only to read: another site can make it post."""
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    shown = given.strip().encode() if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic" and request.method == "GET":
        with suppress(ValueError):
            shown = base64.b64decode(given).partition(b":")[2]
    return secrets.compare_digest(shown, token.encode())


async def _body(request: Request) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > MOST_BYTES:
            raise HTTPException(413, _LIMITS)
        yield chunk


def _parsed(body: bytes) -> Split:
    try:
        return Invocation.model_validate_json(body).table()
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = f" at {'.'.join(map(str, first['loc'][:3]))}" if first["loc"] else ""
        raise HTTPException(
            400,
            f"The body is malformed{where}: {first['msg']}. Send JSON such as "
            '{"dataframe_records": [{"COLUMN": VALUE}]}, with text, numbers or null as values.',
        ) from None


async def _answers(desk: Desk, given: Split) -> Answers:
    try:
        answers = asyncio.wrap_future(desk.submit(given.columns, given.data))
        while not (await asyncio.wait([answers], timeout=_LOOK_SECONDS))[0]:
            if trouble := desk.trouble:
                answers.cancel()
                raise Unavailable(trouble)
        return answers.result()
    except Unavailable as error:
        raise HTTPException(503, str(error)) from None
    except Busy:
        raise HTTPException(429, _LIMITS) from None
    except InputError as error:
        raise HTTPException(400, str(error)) from None


async def _refused(request: Request, error: AnyHTTPException) -> Response:
    return _failure(error.status_code, error.detail)


def _failure(status: int, message: str) -> Response:
    told = {"error_code": HTTPStatus(status).name, "message": message}
    return JSONResponse(told, status, {"retry-after": "1"} if status in (429, 503) else {})


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    """With its one definition in place, since FastAPI is not told of the body."""
    schema = model.model_json_schema()
    schema["properties"]["dataframe_split"]["anyOf"][0] = schema.pop("$defs")["Split"]
    return schema
