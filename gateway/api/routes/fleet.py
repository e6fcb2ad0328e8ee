"""Models and health."""

from gateway.api.call import Call, Services
from gateway.chat.request import Json
from gateway.errors import UnknownModelError
from gateway.fleet.member import Member


async def models(call: Call, _: None) -> None:
    call.out.json({"object": "list", "data": list((await _models(call.services)).values())})


async def model(call: Call, _: None) -> None:
    name, served = call.http.path_params["model"], await _models(call.services)
    if not name:  # the list, with a slash after it
        await models(call, None)
    elif name in served:
        call.out.json(served[name])
    else:
        await call.services.fleet.pool(name)  # it tells a backend that is down from a wrong name
        raise UnknownModelError(f"The model {name[:200]!r} does not exist.", "model")


async def _models(services: Services) -> dict[str, Json]:
    common = {"object": "model", "created": services.started, "owned_by": "omni-gateway"}
    contexts = await services.fleet.models()
    return {name: {"id": name, **common, "max_model_len": size} for name, size in contexts.items()}


async def backends(call: Call, _: None) -> None:
    fleet = call.services.fleet
    call.out.json(
        {"backends": list(map(_backend, fleet.members)), "queued": fleet.dispatcher.queued}
    )


def _backend(member: Member) -> Json:
    known = member.capabilities
    return {
        "name": member.name,
        "state": member.state,
        "models": member.names,
        "fallback": member.fallback,
        "in_flight": member.load.requests,
        "max_in_flight": member.max_in_flight,
        "max_model_len": known.max_model_len,
        "limits": known.limits if member.models else None,
    }
