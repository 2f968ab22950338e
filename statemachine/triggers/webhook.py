"""Webhooks: check the sender, read the body, filter, and fire under the delivery's id."""

import asyncio
import hashlib
import hmac
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from statemachine.engine.refusals import BadRequest, Forbidden, Unauthorized, Unavailable
from statemachine.language.data import Json, parse
from statemachine.language.errors import StateError
from statemachine.triggers import senders
from statemachine.triggers.deliveries import Delivery, printable
from statemachine.triggers.firings import NOT_KEPT, Outcome, Verdict
from statemachine.triggers.kinds import Kind, Trigger
from statemachine.triggers.path import Details
from statemachine.triggers.senders import BadSignature, as_sent

MAX_REFUSALS = 8  # being recorded at once; a flood's others are only refused

# The fields of a signed body that identify it.
_SIGNED_IDS = {"stripe": ("id",), "slack": ("event_id", "trigger_id")}


@dataclass(frozen=True, slots=True)
class Handshake:
    """The sender is only checking the URL, and wants this answer."""

    answer: Json


class Webhooks(Kind):
    """Each request looks its trigger up, so there is nothing to follow."""

    _refusals = 0

    def describe(self, trigger: Trigger) -> dict[str, Json]:
        return {"url": f"/hooks/{quote(trigger.id)}" + "/SECRET" * (trigger.spec.Verify == "url")}

    async def receive(self, trigger: Trigger, delivery: Delivery) -> Verdict | Handshake:
        """Returns once the delivery is on disk. Raises a Refusal for a bad sender or body."""
        triggers, verify = self._triggers, trigger.spec.Verify
        headers, query = self._masked([delivery.shown_headers(), delivery.shown_query()])
        details: Details = {"Headers": headers, "Query": query}
        signed = await self._admit(trigger, delivery, details)
        try:
            if delivery.is_quick:
                payload = _payload(verify, delivery)
            else:
                payload = await asyncio.to_thread(_payload, verify, delivery)
        except (ValueError, RecursionError) as error:
            await triggers.record(
                trigger, "invalid_input", input=NOT_KEPT, details=details, reason=str(error)
            )
            raise BadRequest(str(error)) from None
        if verify == "slack" and isinstance(payload, dict):
            if payload.get("type") == "url_verification":
                return Handshake({"challenge": payload.get("challenge")})
            if "ssl_check" in payload:
                return Handshake({})

        key = _delivery_id(verify, delivery, payload, signed)
        matches, own_key = trigger.compiled.matches, trigger.compiled.key
        outcome: Outcome | None = None
        reason = None
        if matches and not matches({"headers": headers, "query": query, "body": payload}):
            outcome, reason = "filtered", "it does not match the trigger's Filter"
        elif own_key:
            try:
                key = own_key(payload, triggers.scope(trigger, payload, details))
            except StateError as error:
                outcome, reason = "invalid_input", error.cause
        if key is not None:
            details["DeliveryId"] = key
        if outcome:
            return await triggers.record(
                trigger, outcome, key=key, input=payload, details=details, reason=reason
            )
        traceparent = delivery.headers.get("traceparent")
        return await triggers.fire(
            trigger, key=key, input=payload, details=details, traceparent=traceparent
        )

    def _masked(self, data: Json) -> Json:
        """A sender may put its secret under any name."""
        mask = self._engine.vault.mask
        return mask.data(data) if mask else data

    async def _admit(self, trigger: Trigger, delivery: Delivery, details: Details) -> bytes | None:
        """Returns what the sender signed, if it signs."""
        engine, verify = self._engine, trigger.spec.Verify
        try:
            if verify == "token":
                caller = await engine.access.authenticate(delivery.token)
                caller.require("operator", trigger.definition)
                return None
            if not engine.vault.secret(trigger.spec.Secret):
                await engine.vault.catch_up()
            if not (secret := engine.vault.secret(trigger.spec.Secret)):
                raise Unavailable(f"the secret {trigger.spec.Secret!r} is not set; set it first")
            if verify != "url":
                check = senders.CHECKS[verify]
                return check(delivery.headers, delivery.body, secret, engine.clock.now())
            if not hmac.compare_digest(as_sent(delivery.url_secret or ""), secret.encode()):
                raise Unauthorized("the URL does not end in the trigger's secret; add /SECRET")
            return None
        except BadSignature as error:
            await self._refused(trigger, "bad_signature", delivery, details, error)
            raise Unauthorized(str(error)) from None
        except (Unauthorized, Forbidden, Unavailable) as error:
            await self._refused(trigger, "unauthorized", delivery, details, error)
            raise

    async def _refused(
        self, trigger: Trigger, verdict: Outcome, delivery: Delivery, details: Details, why: object
    ) -> None:
        if self._refusals >= MAX_REFUSALS:
            return
        payload = NOT_KEPT
        if delivery.is_quick:
            with suppress(ValueError):
                payload = self._masked(_payload(trigger.spec.Verify, delivery))
        key = _delivery_id(trigger.spec.Verify, delivery, payload, None)
        self._refusals += 1
        try:
            await self._triggers.record(
                trigger, verdict, key=key, input=payload, details=details, reason=str(why)
            )
        finally:
            self._refusals -= 1


def _payload(verify: str, delivery: Delivery) -> Json:
    payload = delivery.payload()
    if verify in ("github", "slack") and delivery.is_form:
        match payload:
            case {"payload": str(wrapped)}:  # how both put JSON in a form
                payload = parse(wrapped)
    if verify == "slack" and isinstance(payload, dict):
        payload.pop("token", None)  # the app's older credential, which every request repeats
    return payload


def _delivery_id(
    verify: str, delivery: Delivery, payload: Json, signed: bytes | None
) -> str | None:
    """Where the signature covers an id, no header that a replay could change is heeded."""
    headers = delivery.headers
    found: Json
    if verify in _SIGNED_IDS:
        fields = payload if isinstance(payload, dict) else {}
        found = next((fields[name] for name in _SIGNED_IDS[verify] if name in fields), None)
    elif verify == "standard":
        found = headers.get(senders.standard_prefix(headers) + "id")
    elif verify == "github":
        found = headers.get("X-GitHub-Delivery") or headers.get("Idempotency-Key")
    else:
        found = (
            headers.get("Idempotency-Key")
            or headers.get("X-GitHub-Delivery")
            or headers.get("webhook-id")
        )
    if found and isinstance(found, str):
        return printable(found)
    return None if signed is None else hashlib.sha256(signed).hexdigest()
