"""One optimisation step of Eq. 14 across the workers, and the validation loss."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor

from raysys.audience.leave_out import Origins
from raysys.audience.vocabulary import Positives, Vocabulary, guiding_loss, pair_weights
from raysys.config import Settings
from raysys.data.columns import TEXT
from raysys.platform.group import Group
from raysys.platform.rows import Tensors
from raysys.training.engine import Engine


class ItemBatch(NamedTuple):
    """The same on every worker: each encodes its share of the items, and scores all of them against its own users."""

    items: np.ndarray  # catalogue rows
    texts: list[str]
    likes: sparse.csr_array  # [items, this worker's users]
    kept: np.ndarray | None = None  # [items]: the share of each one's users in a thinned sample

    @classmethod
    def from_samples(cls, samples: pa.Table, owned: range) -> ItemBatch:
        lists = samples["users"].combine_chunks()
        item = np.repeat(np.arange(len(samples)), lists.value_lengths().to_numpy())
        user, weight = lists.flatten().to_numpy(), samples["weights"].combine_chunks().flatten().to_numpy()
        mine = (user >= owned.start) & (user < owned.stop)
        likes = sparse.csr_array((weight[mine], (item[mine], user[mine] - owned.start)), (len(samples), len(owned)))
        return cls(samples["item"].to_numpy(), samples[TEXT].to_pylist(), likes, samples["kept"].to_numpy())


class Learner:
    def __init__(
        self,
        engine: Engine,
        vocabulary: Vocabulary,
        features: Tensor,
        teacher: Tensor | None,
        settings: Settings,
        origins: Origins | None = None,
    ) -> None:
        """`features` [items, f] are the head's first inputs. `teacher` [items, width] guides the item vectors."""
        self.engine, self.vocabulary, self.features, self.teacher = engine, vocabulary, features, teacher
        self.settings, self.origins = settings, origins
        self.group: Group = engine.group
        self.device = vocabulary.vectors.device
        self.is_frozen = False  # whether adapters wait, and the `features` stand in for their encoder

    def step(self, batch: ItemBatch, schedule: float) -> float:
        """Update everything at `schedule` times the peak rates, and return the loss before the update."""
        self.engine.network.train()
        own, loss = self._distribution(batch, self.origins)
        if self.teacher is not None:
            wanted = self.teacher[batch.items[self._mine(batch)].tolist()]
            loss = loss + self.settings.vocabulary.guiding * guiding_loss(own, wanted, len(batch.items))
        self.engine.step(loss, schedule * self.settings.train.learning_rate)
        self.vocabulary.update(schedule * self.settings.train.user_learning_rate)
        return float(self.group.sum(loss.detach()))

    @torch.no_grad()
    def validate(self, batches: list[ItemBatch]) -> float:
        """The distribution loss on cold items."""
        self.engine.network.eval()
        torch.manual_seed(self.group.rank)  # a sampled softmax then draws the same users after every epoch
        total = sum(self._distribution(batch, None)[1] * len(batch.items) for batch in batches)
        return float(self.group.sum(torch.as_tensor(total))) / sum(len(batch.items) for batch in batches)

    def _mine(self, batch: ItemBatch) -> slice:
        share = self.group.share(len(batch.items))
        return slice(share.start, share.stop)

    def _inputs(self, items: np.ndarray, texts: list[str], most: int) -> tuple[object, ...]:
        """The network's arguments."""
        return self.features[items.tolist()], most, None if self.is_frozen else texts

    def _distribution(self, batch: ItemBatch, origins: Origins | None) -> tuple[Tensor, Tensor]:
        """The vectors of this worker's items, and its part of the distribution loss."""
        mine, count = self._mine(batch), len(batch.items)
        own = self.engine(*self._inputs(batch.items[mine], batch.texts[mine], -(-count // self.group.size)))
        vectors, (positives, strengths) = self.group.gather(own, count), self._positives(batch.likes)
        if origins:
            if batch.kept is not None:
                strengths = strengths * torch.tensor(batch.kept, device=self.device)[positives.items]
            rows, pairs = torch.tensor(batch.items, device=self.device), (positives.items, positives.users, strengths)
            positives = positives._replace(left_out=origins.left_out(vectors, self.vocabulary.vectors, rows, pairs))
        return own, self.vocabulary.loss(vectors, positives, self.group)

    def _positives(self, likes: sparse.csr_array) -> tuple[Positives, Tensor]:
        """With each one's entry in `likes`."""
        pairs = likes.tocoo()
        items, users = (torch.tensor(index, dtype=torch.long, device=self.device) for index in pairs.coords)
        strengths = torch.tensor(pairs.data, device=self.device)
        totals = self.group.sum(torch.tensor(likes.sum(1), device=self.device))
        weights = pair_weights(strengths, totals, items, self.settings.train.item_weighting)
        if (most := self.vocabulary.most_positives) is None:
            return Positives(items, users, weights), strengths
        counts = self.group.sum(torch.tensor(np.diff(likes.indptr), dtype=torch.long, device=self.device))
        chance = (most / counts).clamp(max=1)[items]
        kept = (torch.rand_like(chance) < chance).nonzero()[:, 0]
        return Positives(items[kept], users[kept], weights[kept] / chance[kept]), strengths[kept]

    def restore(self, weights: Tensors, moments: Tensors, users: Tensors, steps: int) -> None:
        self.engine.restore(weights, moments, steps, self._inputs(np.zeros(1, int), ["-"], 1))
        self.vocabulary.restore(users, steps)
