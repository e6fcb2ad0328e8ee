"""Models and backends. A key sees only those that it may use."""

from fastapi import APIRouter, Response

from gateway.core.errors import UnknownModelError
from gateway.core.principal import Principal
from gateway.core.request import Json
from gateway.routing.fleet import Fleet
from gateway.routing.upstream import Upstream
from gateway.server.context import Http, HttpContext
from gateway.server.endpoint import ExemptRoute
from gateway.server.responder import JsonResponse

router = APIRouter(prefix="/v1", tags=["Fleet"], route_class=ExemptRoute)


@router.get("/models", operation_id="listModels")
async def list_models(http: Http) -> Response:
    """List each pool, alias and backend's model."""
    return JsonResponse({"object": "list", "data": list((await _models(http)).values())})


@router.get("/models/{model:path}", operation_id="getModel")
async def retrieve_model(http: Http, model: str) -> Response:
    """Describe one model. Its name may hold slashes."""
    if not model:  # the list, with a slash after it
        return await list_models(http)
    if found := (await _models(http)).get(model):
        return JsonResponse(found)
    # This tells a backend that is down from a wrong name.
    principal = http.context.principal
    await http.services.fleet.pool(principal.model_for(model), principal)
    raise UnknownModelError(f"The model {model[:200]!r} does not exist.", "model")


@router.get("/gateway/backends", operation_id="listBackends")
async def list_backends(http: Http) -> Response:
    """Show each backend's state, load and limits."""
    fleet = http.services.fleet
    await fleet.refresh()  # an operator stops a draining server on the word of `in_flight`
    shown = [_backend(upstream) for upstream in visible_to(http.context.principal, fleet)]
    return JsonResponse({"backends": shown, "queued": fleet.dispatcher.queued})


def visible_to(principal: Principal, fleet: Fleet) -> list[Upstream]:
    """Return the backends that serve a model which this principal may use."""
    if principal.models is None:
        return fleet.listed
    aliases = fleet.aliases
    names = {aliases[name].model if name in aliases else name for name in principal.models}
    return [upstream for upstream in fleet.listed if names.intersection(upstream.names)]


async def _models(http: HttpContext) -> dict[str, Json]:
    common = {"object": "model", "created": http.services.started, "owned_by": "omni-gateway"}
    return {
        name: {"id": name, **common, "max_model_len": size}
        for name, size in (await http.services.fleet.models()).items()
        if http.context.principal.may_use(name)
    }


def _backend(upstream: Upstream) -> Json:
    known = upstream.capabilities
    return {
        "name": upstream.name,
        "state": upstream.state,
        "server": known.server if upstream.models and upstream.is_server else None,
        "models": upstream.names,
        "fallback": upstream.fallback,
        "in_flight": upstream.in_flight,
        "max_in_flight": upstream.max_in_flight,
        "max_model_len": known.max_model_len,
        "limits": known.limits if upstream.models else None,
    }
