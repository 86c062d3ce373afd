"""The injector: an admission webhook that answers the API server with a pod's patch."""

import asyncio
import functools
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
import pydantic
import structlog
from prometheus_client import Counter, Gauge

from semel.errors import SemelError
from semel_core.api.asgi import App, Receive, Scope, Send, respond
from semel_core.api.problems import Problem, method_not_allowed
from semel_core.runtime.tasks import run_with_background
from semel_core.server import BodyBudget, Listen, serve
from semel_operator.injector.certificates import CERTIFICATE_FIELD, KEY_FIELD, expiry
from semel_operator.injector.patch import CannotInject, Sidecar, inject
from semel_operator.injector.pod_shape import PodShape
from semel_operator.objects import Json

log = structlog.get_logger()

MAX_REVIEW_BYTES = 8 * 1024 * 1024  # The API server takes objects of up to 3 MiB, and a review may contain two.
BODY_BUDGET_BYTES = 4 * MAX_REVIEW_BYTES
CERTIFICATE_RELOAD_SECONDS = 1.0

ADMISSIONS = Counter("semel_injector_admissions", "Pods by outcome: injected, unchanged or refused.", ("outcome",))
EXPIRY = Gauge("semel_injector_certificate_expiry_timestamp_seconds", "When the certificate in use expires.")


class _Request(msgspec.Struct):
    uid: str
    operation: str
    namespace: str = ""
    object: Json | None = None


class _Review(msgspec.Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    request: _Request


async def run(*, image: str, store_url: str, tls_dir: Path, sidecar: str, listen: Listen, stop: asyncio.Event) -> None:
    try:
        settings = Sidecar.model_validate_json(sidecar)
    except pydantic.ValidationError as error:
        faults = "; ".join(": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())
        raise SemelError(f"--sidecar is not usable: {faults}") from error
    certificate = _Certificate(tls_dir)
    app = _app(functools.partial(inject, image=image, store_url=store_url, sidecar=settings))
    config = {"image": image, "store": store_url, "sidecar": settings.model_dump(by_alias=True)}
    log.info("injector_starting", port=listen.port, image=image)
    await run_with_background(
        serve(app, listen, stop=stop, config=lambda: config, tls=certificate.listener), certificate.follow()
    )


def _app(patch_for: Callable[[Json], list[Json]]) -> App:
    budget = BodyBudget(BODY_BUDGET_BYTES)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != "/inject":
            raise Problem(404, "not-found", "The injector serves POST /inject.")
        if scope["method"] != "POST":
            raise method_not_allowed("POST")
        async with budget.read(scope["cycle"], MAX_REVIEW_BYTES) as body:
            try:
                review = msgspec.json.decode(body, type=_Review)
                msgspec.convert(review.request.object, PodShape | None)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise Problem(
                    400, "malformed-request", f"The body is not an AdmissionReview v1 of a pod: {error}."
                ) from error
        response = {"uid": review.request.uid, **_admit(review.request, patch_for)}
        answer = {"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response}
        await respond(send, 200, [(b"content-type", b"application/json")], msgspec.json.encode(answer))

    return app


def _admit(request: _Request, patch_for: Callable[[Json], list[Json]]) -> Json:
    try:
        # A pod's containers are fixed once it exists.
        patch = patch_for(request.object or {}) if request.operation == "CREATE" else []
    except CannotInject as refusal:
        ADMISSIONS.labels("refused").inc()
        log.warning("pod_refused", namespace=request.namespace, reason=str(refusal))
        return {"allowed": False, "status": {"code": 400, "message": str(refusal)}}
    ADMISSIONS.labels("injected" if patch else "unchanged").inc()
    if not patch:
        return {"allowed": True}
    # msgspec encodes bytes as base64, which is what the API server expects.
    return {"allowed": True, "patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}


class _Certificate:
    """Reloads the certificate and its key, and gives each handshake the last pair that was valid.

    Each pair gets a new context, because loading a mismatched key into the live one would break it.
    """

    def __init__(self, folder: Path) -> None:
        self._files = (folder / CERTIFICATE_FIELD, folder / KEY_FIELD)
        self._seen: list[bytes] = []
        self._reload()
        self.listener = self._current
        self.listener.sni_callback = self._choose

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current

    async def follow(self) -> None:
        rejected = ""
        while True:
            await asyncio.sleep(CERTIFICATE_RELOAD_SECONDS)
            try:
                self._reload()
            except SemelError as error:
                if str(error) != rejected:
                    log.warning("certificate_rejected", error=str(error))
                rejected = str(error)
            else:
                rejected = ""

    def _reload(self) -> None:
        try:
            contents = [file.read_bytes() for file in self._files]
            if contents == self._seen:
                return
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            # The empty password keeps OpenSSL from prompting for one.
            context.load_cert_chain(*self._files, password="")
        except OSError as error:
            raise SemelError(f"cannot load {self._files[0]} with its key {self._files[1]}: {error}") from error
        self._seen, self._current = contents, context
        EXPIRY.set(expiry(contents[0]))
        log.info("certificate_loaded")
