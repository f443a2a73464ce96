"""The evidence about each pair of a user and an item."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.ranking.catalogue import Catalogue
from raysys.search.shard import Users

NEIGHBOURS = ("collaborative", "semantic", "lexical")
SIGNALS = ("audience", "embeddings", "regressed", "borrowed", *NEIGHBOURS, "popularity", "activity")
RARITY = 3.0  # the weight of a text neighbour with one like
SQUASH = 20.0  # neighbour sums are linear below its inverse and logarithmic above


def likes_of(history: sparse.csr_array) -> sparse.csr_array:
    return history.maximum(0)


class Slate:
    """Some warm items or some cold ones, laid out for scoring."""

    def __init__(self, catalogue: Catalogue, rows: np.ndarray, *, cold: bool) -> None:
        self.rows, self.cold, self.trained = torch.from_numpy(rows), cold, catalogue.trained
        dense = ("vectors", "log_sum", "embeddings", "regressed", "borrowed", "popularity")
        self.tensors = {name: catalogue.tensors[name][self.rows] for name in dense}
        self.neighbours = {}
        for kind in NEIGHBOURS:
            near, weights = (catalogue.tensors[f"{kind}_{part}"].numpy()[rows] for part in ("rows", "weights"))
            if kind != "collaborative":
                # Liking a similar niche item says more than liking a similar hit.
                weights = (
                    weights * RARITY / np.sqrt(catalogue.tensors["likes"].numpy()[near].clip(min=1), dtype=np.float32)
                )
            starts = np.arange(len(rows) + 1) * near.shape[1]
            matrix = sparse.csr_array((weights.ravel(), near.ravel(), starts), (len(rows), self.trained)).T.tocsr()
            matrix.eliminate_zeros()
            self.neighbours[kind] = matrix

    def signals(self, users: Users) -> Tensor:
        """[signals, users, this slate's items], in the order of SIGNALS."""
        likes = likes_of(users.history)
        activity = likes.sum(1)
        vectors, embeddings = torch.tensor(users.vectors), torch.tensor(users.embeddings)
        stacked = torch.empty(len(SIGNALS), len(activity), len(self.rows))
        out = dict(zip(SIGNALS, stacked, strict=True))
        # log p(user | item), less the user's bias, which is the same for every item.
        torch.addmm(-self.tensors["log_sum"], vectors, self.tensors["vectors"].T, out=out["audience"])
        for name in ("embeddings", "regressed", "borrowed"):
            torch.mm(embeddings, self.tensors[name].T, out=out[name])
        evidence = sparse.diags_array(SQUASH / np.sqrt(np.maximum(activity, 1))) @ likes
        evidence.resize(len(activity), self.trained)
        for kind, matrix in self.neighbours.items():
            sums = evidence @ matrix
            np.arcsinh(sums.data, out=sums.data)
            sums.astype(np.float32, copy=False).toarray(out=out[kind].numpy())
        out["popularity"][:] = self.tensors["popularity"]
        out["activity"][:] = torch.tensor(np.log1p(activity))[:, None]
        return stacked
