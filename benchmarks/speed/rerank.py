"""The cross-encoder on a pool of 200, beside sentence-transformers' CrossEncoder."""

import numpy as np

from benchmarks.speed.setting import Result, Setting
from benchmarks.timing import milliseconds
from raysys.config import Settings
from raysys.encoders.hub import fetch
from raysys.recommend.reranker import Reranker


def compare(setting: Setting) -> list[Result]:
    from sentence_transformers import CrossEncoder

    settings, (first, second, *pool) = Settings(), setting.titles(202)
    query, ours = f"{first}; {second}", Reranker(settings, None).cross_encoder
    peer = CrossEncoder(str(fetch(settings.rerank.model).folder), device="cpu", max_length=settings.rerank.max_tokens)
    pairs = [(query, text) for text in sorted(pool, key=len)]
    correlation = np.corrcoef(ours.score(query, sorted(pool, key=len)), peer.predict(pairs))[0, 1]
    assert correlation > 0.99, correlation
    times = milliseconds(lambda: ours.score(query, pool), 7), milliseconds(lambda: peer.predict(pairs), 7)
    return [Result("rerank", *times, "ms", {"agreement": round(float(correlation), 4)})]
