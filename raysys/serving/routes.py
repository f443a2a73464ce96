"""The routes under /v1."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from raysys.errors import InputError
from raysys.live import events, items
from raysys.live.online import online_metrics
from raysys.live.state import State
from raysys.search.merge import without
from raysys.serving import router, schemas
from raysys.serving.gate import MAX_ROWS, Load, reply
from raysys.serving.upkeep import Upkeep
from raysys.serving.view import View

Cursor = Annotated[str, Query(pattern=r"^(\w{1,64}-[0-9]{1,18})?$", description="From the last page; empty at first.")]


def api_routes(upkeep: Upkeep, impressions: bool) -> APIRouter:
    routes, pipeline, writer, rows = APIRouter(prefix="/v1"), upkeep.pipeline, upkeep.writer, Load(MAX_ROWS)

    def answer(request: Request, view: View, **content: object) -> Response:
        return reply(request.scope, view.model.name, 200, **content)

    async def texts_of(view: View, given: list[schemas.Item]) -> list[str]:
        columns = (await pipeline.trained(view)).manifest.settings.data.text_columns or []
        if "" in (texts := [item.text_from(columns) for item in given]):
            raise InputError(f"items.{texts.index('')}: no text; give text or {', '.join(columns)}")
        return texts

    @routes.post("/audience", response_model=schemas.AudienceReply)
    async def audience(body: schemas.AudienceRequest, request: Request) -> Response:
        """Each item's likeliest users."""
        with rows.of(len(body.items)):
            view, excluded = await pipeline.view(), set(body.exclude)
            found = await pipeline.audiences(
                router.Query(view, await texts_of(view, body.items), body.k + len(excluded))
            )
        lists = [without(*row, excluded, body.k) for row in zip(found.ids, found.probabilities, strict=True)]
        pipeline.metrics.shown("users", (list(ids) for ids, _ in lists), (await pipeline.trained(view)).manifest.users)
        results = [{"id": item.id, "users": _scored(*row)} for item, row in zip(body.items, lists, strict=True)]
        return answer(request, view, results=results)

    @routes.post("/embed", response_model=schemas.EmbedReply)
    async def embed(body: schemas.EmbedRequest, request: Request) -> Response:
        """New items' embeddings in the backbone's space. Nothing is stored."""
        with rows.of(len(body.items)):
            view = await pipeline.view()
            found = await pipeline.embeddings(view, await texts_of(view, body.items))
        return answer(
            request, view, results=[{"id": it.id, "embedding": row} for it, row in zip(body.items, found, strict=True)]
        )

    @routes.post("/recommend", response_model=schemas.RecommendReply)
    async def recommend(body: schemas.RecommendRequest, request: Request) -> Response:
        """Each user's best items, warm and cold together."""
        with rows.of(len(body.users)):
            view = await pipeline.view()
            lists = list(zip(body.users, await pipeline.recommendations(view, body), strict=True))
        shown = [
            events.Impression(view.model.name, request.scope["request_id"], user.id, item, rank, item in it.cold)
            for user, it in lists
            if impressions and user.id is not None
            for rank, item in enumerate(it.ids, 1)
        ]
        if shown:
            await pipeline.store.write(events.add_impressions, shown)
        results = [{"id": user.id, "items": _scored(it.ids, it.scores), "evidence": it.evidence} for user, it in lists]
        return answer(request, view, results=results)

    @routes.post("/items", response_model=schemas.StoredReply)
    async def put_items(body: schemas.ItemsRequest, request: Request) -> Response:
        """Add or update items. The reply comes once they are stored, and recommendable on every replica."""
        with rows.of(len(body.items)):
            return answer(request, await writer.put_items(body.items), stored=len({item.id for item in body.items}))

    @routes.post("/items/remove", response_model=schemas.Reply)
    async def remove_items(body: schemas.RemovalRequest, request: Request) -> Response:
        """Take items, posted or trained, out of every list."""
        return answer(request, await writer.remove_items(body.ids))

    @routes.get("/items/changes", response_model=schemas.ChangesReply)
    async def changes(
        request: Request, cursor: Cursor = "", limit: Annotated[int, Query(ge=1, le=1000)] = 256
    ) -> Response:
        """Items whose embedding was made or moved, or that were removed, oldest change first."""
        view = await pipeline.view()
        model, _, version = cursor.partition("-")
        since = int(version) if model == view.model.name else 0
        page = await pipeline.store.read(partial(items.changed_since, with_rows=False), view.model.name, since, limit)
        results = [
            {
                "id": it.id,
                "removed": it.removed,
                "embedding": own.embedding and np.frombuffer(own.embedding, "<f4").tolist(),
            }
            for it, own in page
            if it.removed or own.embedding
        ]
        after, reset = f"{view.model.name}-{page[-1][0].version if page else since}", model not in ("", view.model.name)
        return answer(request, view, results=results, cursor=after, more=len(page) == limit, reset=reset)

    @routes.post("/items/search", response_model=schemas.SearchReply)
    async def search_items(body: schemas.SearchRequest, request: Request) -> Response:
        """The texts of the named items, or the most liked items whose text has the words."""
        view = await pipeline.view()
        found = await pipeline.ranker.call("describe", view, body.ids, body.text, body.k)
        return answer(request, view, results=_described(found))

    @routes.post("/events", response_model=schemas.StoredReply)
    async def add_events(body: schemas.EventsRequest, request: Request) -> Response:
        """Store what users did. It shapes their next lists, and moves cold items' embeddings."""
        view, added = await writer.add_events(body.events)
        return answer(request, view, stored=added)

    @routes.post("/users/remove", response_model=schemas.Reply)
    async def remove_users(body: schemas.RemovalRequest, request: Request) -> Response:
        """Erase users' events and impressions, and keep them out of every audience, under any model."""
        return answer(request, await writer.remove_users(body.ids))

    @routes.post("/users/likes", response_model=schemas.LikesReply)
    async def likes(body: schemas.LikesRequest, request: Request) -> Response:
        """Some of what each user liked."""
        view = await pipeline.view()
        live, answers = await pipeline.known(view, list(body.ids))
        liked = [[item for item, weight in history.items() if weight > 0] for history in live]
        found = await pipeline.ranker.call("likes", view, liked, body.k, *answers)
        return answer(
            request,
            view,
            results=[{"id": user, "items": _described(it)} for user, it in zip(body.ids, found, strict=True)],
        )

    def models(request: Request, state: State) -> Response:
        others = {
            "incoming": state.incoming and state.incoming.name,
            "previous": state.previous and state.previous.name,
        }
        return answer(request, View(state.serving[0], state), source=state.serving[0].source, **others)

    @routes.get("/model", response_model=schemas.ModelReply)
    async def current_model(request: Request) -> Response:
        """The model that answers, any that is on its way in, and the one that a rollback would bring back."""
        return models(request, await pipeline.refresh())

    @routes.post("/model", response_model=schemas.ModelReply)
    async def swap_model(body: schemas.SwapRequest, request: Request) -> Response:
        """Change models. The old one answers until every live item is placed for the new one; then the reply comes."""
        return models(request, await upkeep.swap(body.model))

    @routes.get("/online-metrics", response_model=schemas.OnlineReply)
    async def online(request: Request) -> Response:
        """Cold-PV, Cold-PCTR and Cold-GMV of each model, from the impression log."""
        return answer(request, await pipeline.view(), results=await pipeline.store.read(online_metrics))

    return routes


def _scored(ids: Iterable[str], scores: Iterable[float]) -> list[dict[str, str | float]]:
    return [{"id": entry, "score": float(score)} for entry, score in zip(ids, scores, strict=True)]


def _described(found: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"id": item, "text": text} for item, text in found]
