"""What an engineer would build instead: one FastAPI process with sentence-transformers and FAISS flat.

Requests that arrive while a batch runs make up the next one, and the batch runs beside the event loop.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import faiss
import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, Response
from pydantic_core import to_json
from sentence_transformers import SentenceTransformer

import raysys
from raysys.encoders.hub import fetch
from raysys.model.folder import USERS
from raysys.platform.memory import tune_heap
from raysys.platform.rows import read_rows
from raysys.serving.schemas import AudienceRequest

BLAS_FROM = 8  # queries; below, FAISS's plain loop is the faster


def main(folder: str, port: int) -> None:
    tune_heap()
    model = raysys.load(folder)
    rows, head = range(model.manifest.users), model.loaded.network.head
    encoder = SentenceTransformer(str(fetch(model.settings.encoder.model).folder), device="cpu")
    vectors, bias = read_rows(model.folder / USERS, rows, "vectors", "bias").values()
    index, ids = faiss.IndexFlatIP(vectors.shape[1] + 1), model.loaded.load_shard(rows).ids()
    index.add(torch.cat([vectors, bias[:, None]], 1).numpy())
    waiting: asyncio.Queue[tuple[str, asyncio.Future[Any]]] = asyncio.Queue()

    @torch.inference_mode()
    def search(texts: list[str]) -> list[Any]:
        faiss.cvar.distance_compute_blas_threshold = 1 if len(texts) >= BLAS_FROM else 2**30
        queries = head(encoder.encode(texts, batch_size=16, convert_to_tensor=True)).numpy()
        return list(zip(*index.search(np.pad(queries, ((0, 0), (0, 1)), constant_values=1), 20), strict=True))

    async def run_batches() -> None:
        while True:
            batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
            found = await asyncio.to_thread(search, [text for text, _ in batch])
            for (_, answer), hits in zip(batch, found, strict=True):
                answer.set_result(hits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(run_batches())
        yield
        task.cancel()

    app = FastAPI(lifespan=lifespan)

    @app.post("/v1/audience")
    async def audience(body: AudienceRequest) -> Response:
        waiting.put_nowait((body.items[0].text or "", answer := asyncio.get_running_loop().create_future()))
        users = [{"id": ids[row], "score": float(score)} for score, row in zip(*await answer, strict=True)]
        return Response(to_json({"results": [{"id": body.items[0].id, "users": users}]}), media_type="application/json")

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
