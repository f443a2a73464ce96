"""One user's list as it is drawn up from ranked candidates, under `diversity` and `group_by`."""

import numpy as np

from raysys.config.verbs import ListOptions
from raysys.data.columns import plain
from raysys.items.catalogue import Catalogue
from raysys.items.filters import Condition

REDUNDANCY = 8.0  # what the twin of a listed item loses of its score, at a diversity of 1


class Draft:
    """An item's place depends only on those before it, so a longer list begins with the shorter one."""

    def __init__(self, catalogue: Catalogue, options: ListOptions) -> None:
        self.catalogue, self.penalty, self.attribute = catalogue, REDUNDANCY * options.diversity, options.group_by
        self.rows, self.scores, self._groups = list[int](), list[float](), set[str]()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def other_groups(self) -> Condition:
        """What an item must pass to be listed after these."""
        return Condition(plain(self.attribute or ""), "ne", tuple(sorted(self._groups)))

    def extend(self, rows: np.ndarray, scores: np.ndarray, count: int) -> None:
        """By up to `count` of these, which come best first. No score is above the one before it."""
        if self.penalty or self.attribute:
            rows, scores = self._chosen(rows, scores, count)
        self.rows += rows[:count].tolist()
        self.scores += scores[:count].clip(max=self.scores[-1] if self.scores else None).tolist()

    def _chosen(self, rows: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each time the best, less a penalty for its likeness to any before it (Carbonell and Goldstein, 1998)."""
        meaning = self.catalogue.columns.meaning
        vectors = meaning.gather(rows).numpy() if self.penalty else np.zeros((len(rows), 0), np.float32)
        earlier = meaning.gather(np.array(self.rows, int)).numpy()[:, : vectors.shape[1]]
        left = scores - self.penalty * (vectors @ earlier.T).max(1, initial=0) ** 2
        places, kept = list[int](), list[float]()
        for _ in range(len(rows)):
            place = int(left.argmax())
            score, left[place] = left[place], -np.inf
            if self._opens_its_groups(int(rows[place])):
                places.append(place)
                kept.append(score)
                left = np.minimum(left, scores - self.penalty * (vectors @ vectors[place]).clip(min=0) ** 2)
            if len(places) == count:
                break
        return rows[places], np.array(kept)

    def _opens_its_groups(self, row: int) -> bool:
        """An item without the attribute is a group of its own."""
        values = self.catalogue.values(row, self.attribute) if self.attribute else []
        if not self._groups.isdisjoint(values):
            return False
        self._groups.update(values)
        return True
