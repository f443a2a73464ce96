"""The paper's prompt, and batches in which items share its fixed opening."""

from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

OPENING = "Assuming you are a recommendation expert. An item has the following content"
CLOSING = ", please predict potential users for this item."
ROW_TOKENS = 192  # attention is quadratic in a row's length, and each row repeats the opening


class Packed(NamedTuple):
    """Rows of the form `opening, item, item, ...`, in which an item sees only the opening and itself."""

    tokens: Tensor  # [rows, length]
    positions: Tensor  # [rows, length]
    visible: Tensor  # [rows, 1, length, length], bool
    spans: Tensor  # [items, 3]: row, first token and one past the last token of each item


class Prompt:
    """Tokenises item text into the prompt of section 4.2.2. Long text is cut; the closing words never are."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, max_tokens: int) -> None:
        self.tokenizer, self.max_tokens = tokenizer, max_tokens
        opening = tokenizer(OPENING)["input_ids"]
        self.opening: list[int] = opening[:-1] if opening[-1] == tokenizer.eos_token_id else opening
        self.closing: list[int] = tokenizer(CLOSING, add_special_tokens=False)["input_ids"]

    def continuations(self, texts: list[str]) -> list[list[int]]:
        """What follows the opening for each text."""
        encoded = self.tokenizer(
            [f" {text}" for text in texts],
            add_special_tokens=False,
            split_special_tokens=True,
            truncation=True,
            max_length=self.max_tokens,
        )
        return [tokens + self.closing for tokens in encoded["input_ids"]]

    def pack(self, continuations: list[list[int]]) -> Packed:
        """Fill the emptiest row with the longest remaining item, which leaves little padding."""
        shared = len(self.opening)
        count = min(len(continuations), -(-sum(map(len, continuations)) // ROW_TOKENS))
        rows = [list(self.opening) for _ in range(count)]
        spans = [(0, 0, 0)] * len(continuations)
        for item in sorted(range(len(continuations)), key=lambda item: -len(continuations[item])):
            row = min(range(count), key=lambda row: len(rows[row]))
            spans[item] = (row, len(rows[row]), len(rows[row]) + len(continuations[item]))
            rows[row] += continuations[item]

        length = max(map(len, rows))
        place = torch.arange(length)
        # Where each token's own text starts. Padding starts at itself, so that nothing else sees it.
        start = torch.where(place < shared, shared, place).repeat(count, 1)
        for row, first, end in spans:
            start[row, first:end] = first
        visible = (place <= place[:, None]) & ((place < shared) | (place >= start[:, :, None]))
        tokens = torch.tensor([row + [0] * (length - len(row)) for row in rows])
        return Packed(tokens, place - start + shared, visible[:, None], torch.tensor(spans))
