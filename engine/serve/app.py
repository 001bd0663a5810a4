"""vLLM's own OpenAI routes, templates and parsers, over the pool."""

from argparse import Namespace
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST
from vllm.config import VllmConfig
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.openai.chat_completion.api_router import router as chat_routes
from vllm.entrypoints.openai.completion.api_router import router as completion_routes
from vllm.entrypoints.openai.models.api_router import router as model_routes
from vllm.entrypoints.serve.exception_handling.register import init_exception_handler
from vllm.exceptions import VLLMValidationError

from flametune.engine.pool.flight import Flight
from flametune.engine.pool.pool import Pool
from flametune.engine.serve.capture import Capture
from flametune.engine.serve.client import SALT, PoolClient
from flametune.engine.serve.metrics import Metrics

# Fields that vLLM accepts, but whose effect would not reach a shard or come back from it.
UNSUPPORTED = ("kv_transfer_params", "ec_transfer_params", "kv_hints", "prompt_embeds", "prompt_logprob_token_ids")


async def build_app(pool: Pool, arguments: Namespace, config: VllmConfig, capture: Capture | None) -> FastAPI:
    metrics = Metrics(pool)

    def landed(flight: Flight) -> None:
        metrics.add(flight.outcome)
        if capture:
            capture.add(flight)

    app = FastAPI(openapi_url=None)
    for routes in (completion_routes, chat_routes, model_routes):
        app.include_router(routes)
    init_exception_handler(app)
    client: Any = PoolClient(pool, config, landed)
    await init_app_state(client, app.state, arguments, ("generate",))
    _check_first(app.state.openai_serving_completion, "create_completion")
    _check_first(app.state.openai_serving_chat, "create_chat_completion")
    _check_first(app.state.openai_serving_chat_batch, "create_batch_chat_completion")

    @app.get("/health")
    async def health() -> Response:
        return Response(status_code=200 if pool.shards else 503)

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    return app


def _check_first(handler: Any, method: str) -> None:
    """Refuse fields that would otherwise be ignored, as vLLM ignores the ones that it does not know."""
    create = getattr(handler, method)

    async def checked(request: Any, raw_request: Any) -> Any:
        given = {name: getattr(request, name, None) for name in UNSUPPORTED} | (request.model_extra or {})
        if refused := [name for name, value in given.items() if value is not None]:
            raise VLLMValidationError(f"flametune does not support {', '.join(refused)}.", parameter=refused[0])
        SALT.set(getattr(request, "cache_salt", None))
        return await create(request, raw_request)

    setattr(handler, method, checked)
