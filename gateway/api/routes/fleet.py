"""Models and backends. A key sees only those that it may use."""

from gateway.access.keys import may_use, model_for
from gateway.api.call import Call
from gateway.chat.request import Json
from gateway.config.access import KeySettings
from gateway.errors import UnknownModelError
from gateway.fleet.fleet import Fleet
from gateway.fleet.member import Member


async def models(call: Call, _: None) -> None:
    call.out.json({"object": "list", "data": list((await _models(call)).values())})


async def model(call: Call, _: None) -> None:
    name, served = call.http.path_params["model"], await _models(call)
    if not name:  # the list, with a slash after it
        await models(call, None)
    elif name in served:
        call.out.json(served[name])
    else:
        # It tells a backend that is down from a wrong name.
        await call.services.fleet.pool(model_for(call.exchange.key, name))
        raise UnknownModelError(f"The model {name[:200]!r} does not exist.", "model")


async def _models(call: Call) -> dict[str, Json]:
    common = {"object": "model", "created": call.services.started, "owned_by": "omni-gateway"}
    return {
        name: {"id": name, **common, "max_model_len": size}
        for name, size in (await call.services.fleet.models()).items()
        if may_use(call.exchange.key, name)
    }


async def backends(call: Call, _: None) -> None:
    fleet = call.services.fleet
    shown = [_backend(member) for member in visible_to(call.exchange.key, fleet)]
    call.out.json({"backends": shown, "queued": fleet.dispatcher.queued})


def visible_to(key: KeySettings | None, fleet: Fleet) -> list[Member]:
    if key is None or key.models is None:
        return list(fleet.members)
    names = {fleet.aliases[name].model if name in fleet.aliases else name for name in key.models}
    return [member for member in fleet.members if names.intersection(member.names)]


def _backend(member: Member) -> Json:
    known = member.capabilities
    return {
        "name": member.name,
        "state": member.state,
        "models": member.names,
        "fallback": member.fallback,
        "in_flight": member.load.requests + member.load.elsewhere,
        "max_in_flight": member.max_in_flight,
        "max_model_len": known.max_model_len,
        "limits": known.limits if member.models else None,
    }
