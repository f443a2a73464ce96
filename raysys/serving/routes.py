"""The routes under /v1."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json

from raysys.audience.merge import without
from raysys.config.verbs import ListOptions, SearchOptions, SimilarOptions
from raysys.errors import InputError
from raysys.items.filters import ItemFilter, parse_where
from raysys.live import items
from raysys.live.online import online_metrics
from raysys.live.state import State
from raysys.recommend.focus import Focus
from raysys.recommend.listing import Listing
from raysys.serving import router, schemas
from raysys.serving.impressions import ImpressionLog
from raysys.serving.pacing import list_cost
from raysys.serving.parsing import ParsingRoute
from raysys.serving.replies import reply
from raysys.serving.swaps import ModelSwaps
from raysys.serving.view import View

ENTRY_COST = 16.0  # of a user or an item as such, in the units of `text_cost`
REPORT_SECONDS = 120.0
Cursor = Annotated[str, Query(pattern=r"^(\w{1,64}-[0-9]{1,18})?$", description="From the last page; empty at first.")]


def api_routes(swaps: ModelSwaps, impressions: ImpressionLog | None) -> APIRouter:
    routes, pipeline, writer = APIRouter(prefix="/v1", route_class=ParsingRoute), swaps.pipeline, swaps.writer
    pacer, one_report = pipeline.pacer, asyncio.Lock()

    def answer(request: Request, view: View, **content: Any) -> Response:
        return reply(request.scope, view.model.name, 200, **content)

    async def paced(work: Callable[[slice], Awaitable[list[bytes]]], costs: list[float]) -> list[bytes]:
        with pacer.admitted(costs):
            return await pacer.map(work, costs)

    async def texts_of(view: View, given: list[schemas.Item]) -> tuple[list[str], list[float]]:
        """With their costs."""
        served = await pipeline.served(view)
        if "" in (texts := [item.text_from(served.text_columns) for item in given]):
            raise InputError(f"items.{texts.index('')}: no text; give text or {', '.join(served.text_columns)}")
        return texts, list(map(served.cost_of, texts))

    @routes.post("/audience", response_model=schemas.AudienceReply)
    async def audience(body: schemas.AudienceRequest, request: Request) -> Response:
        """Each item's likeliest users."""
        view, excluded = await pipeline.view(), set(body.exclude)
        (texts, costs), depth = await texts_of(view, body.items), body.k + len(excluded)
        manifest = (await pipeline.served(view)).manifest
        manifest.require_users("audience")

        async def audiences(piece: slice) -> list[bytes]:
            found = await pipeline.audiences(router.Query(view, texts[piece], depth))
            lists = [without(*row, excluded, body.k) for row in zip(found.ids, found.probabilities, strict=True)]
            pipeline.metrics.shown("users", (list(ids) for ids, _ in lists), manifest.users)
            return [
                to_json({"id": it.id, "users": _scored(*row)}) for it, row in zip(body.items[piece], lists, strict=True)
            ]

        return answer(request, view, encoded=await paced(audiences, [cost + list_cost(depth) for cost in costs]))

    @routes.post("/embed", response_model=schemas.EmbedReply)
    async def embed(body: schemas.EmbedRequest, request: Request) -> Response:
        """New items' embeddings in the backbone's space. Nothing is stored."""
        view = await pipeline.view()
        (await pipeline.served(view)).manifest.require_users("embed")
        texts, costs = await texts_of(view, body.items)

        async def embeddings(piece: slice) -> list[bytes]:
            found = await pipeline.embeddings(view, texts[piece])
            return [to_json({"id": it.id, "embedding": row}) for it, row in zip(body.items[piece], found, strict=True)]

        return answer(request, view, encoded=await paced(embeddings, costs))

    @routes.post("/recommend", response_model=schemas.RecommendReply)
    async def recommend(body: schemas.RecommendRequest, request: Request) -> Response:
        """Each user's best items, warm and cold together."""
        options, wanted = ListOptions.of(body), _filter_of(body)
        view = await pipeline.view()
        shown: list[tuple[str, Listing]] = []

        async def lists(piece: slice) -> list[bytes]:
            users = body.users[piece]
            focus = Focus.viewing([user.viewing for user in users])
            found = list(zip(users, await pipeline.recommendations(view, users, options, wanted, focus), strict=True))
            shown.extend((user.id, it) for user, it in found if impressions and user.id is not None)
            return [to_json({"id": user.id, "items": _explained(it), "evidence": it.evidence}) for user, it in found]

        served = await pipeline.served(view)
        results = await paced(lists, [_user_cost(user, options.page.stop, served) for user in body.users])
        if impressions and shown:
            await impressions.add(view.model.name, request.scope["request_id"], shown)
        return answer(request, view, encoded=results)

    @routes.post("/similar", response_model=schemas.SimilarReply)
    async def similar(body: schemas.SimilarRequest, request: Request) -> Response:
        """For each item, others that are like it or go with it."""
        options, wanted, view = SimilarOptions.of(body).list_options, _filter_of(body), await pipeline.view()
        served = await pipeline.served(view)
        ids, texts = [item.id for item in body.items], [item.text_from(served.text_columns) for item in body.items]
        if lacking := [number for number, item in enumerate(ids) if not (item or texts[number])]:
            raise InputError(f"items.{lacking[0]}: give an id or a text")

        async def similar_items(piece: slice) -> list[bytes]:
            focus, nobody = Focus.similar(body.kind, ids[piece], texts[piece]), [schemas.User()] * len(ids[piece])
            lists = zip(ids[piece], await pipeline.recommendations(view, nobody, options, wanted, focus), strict=True)
            return [to_json({"id": item, "items": _scored(it.ids, it.scores)}) for item, it in lists]

        costs = [ENTRY_COST + list_cost(body.k) + served.cost_of(text) for text in texts]
        return answer(request, view, encoded=await paced(similar_items, costs))

    @routes.post("/search", response_model=schemas.SearchReply)
    async def search(body: schemas.SearchRequest, request: Request) -> Response:
        """The items that answer each query, by its words and its meaning."""
        options, wanted, view = SearchOptions.of(body).list_options, _filter_of(body), await pipeline.view()
        texts, users = [it.text for it in body.queries], [schemas.User(id=it.user_id) for it in body.queries]

        async def matches(piece: slice) -> list[bytes]:
            lists = await pipeline.recommendations(view, users[piece], options, wanted, Focus.search(texts[piece]))
            return [to_json({"items": _scored(it.ids, it.scores)}) for it in lists]

        served = await pipeline.served(view)
        costs = [ENTRY_COST + list_cost(body.k) + served.cost_of(text) for text in texts]
        return answer(request, view, encoded=await paced(matches, costs))

    @routes.post("/items", response_model=schemas.ItemsReply)
    async def put_items(body: schemas.ItemsRequest, request: Request) -> Response:
        """Add or update items. The reply comes once they are stored, and recommendable on every replica."""
        with pacer.admitted([ENTRY_COST] * len(body.items)):
            view, posted = await writer.put_items(body.items)
        stored = len({item.id for item in body.items})
        return answer(request, view, stored=stored, created=posted.created, changed=posted.changed)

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

    @routes.post("/items/search", response_model=schemas.LookUpReply)
    async def search_items(body: schemas.LookUpRequest, request: Request) -> Response:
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

        async def liked(piece: slice) -> list[bytes]:
            ids = body.ids[piece]
            news, answers = await pipeline.known(view, list(ids))
            found = await pipeline.ranker.call("likes", view, news, len(ids), body.k, *answers)
            return [to_json({"id": user, "items": _described(it)}) for user, it in zip(ids, found, strict=True)]

        return answer(request, view, encoded=await paced(liked, [ENTRY_COST + list_cost(body.k)] * len(body.ids)))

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
        if body.drop_previous:
            return models(request, await swaps.drop_previous())
        return models(request, await swaps.swap(body.model, body.timeout))

    @routes.get("/online-metrics", response_model=schemas.OnlineReply)
    async def online(request: Request) -> Response:
        """Cold-PV, Cold-PCTR and Cold-GMV of each model, from the impression log."""
        async with one_report:  # each reads the whole log, and several would take all the database's connections
            results = await pipeline.store.read(online_metrics, seconds=REPORT_SECONDS)
        return answer(request, await pipeline.view(), results=results)

    return routes


def _user_cost(user: schemas.User, k: int, served: router.ServedModel) -> float:
    profile = served.cost_of(str(user.profile)) if user.profile else 0
    return ENTRY_COST + list_cost(k) + len(user.history) / 8 + len(user.viewing) + profile


def _scored(ids: Iterable[str], scores: Iterable[float]) -> list[dict[str, str | float]]:
    return [{"id": entry, "score": float(score)} for entry, score in zip(ids, scores, strict=True)]


def _explained(listing: Listing) -> list[dict[str, object]]:
    scored = zip(listing.ids, listing.scores, strict=True)
    return [{"id": item, "score": score, "because": listing.because[item]} for item, score in scored]


def _filter_of(body: Any) -> ItemFilter:
    return ItemFilter(body.among, body.exclude, parse_where(body.where))


def _described(found: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"id": item, "text": text} for item, text in found]
