"""Inference on a CPU without padding, for the BERT and Llama families. All texts' tokens form one matrix.

Only attention needs to know where a text ends, and it takes each run of equally long texts at once.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from raysys.encoders.batches import Tokens
from raysys.encoders.int8 import Linear
from raysys.platform.memory import tune_heap

STRIDE = 8  # oneDNN compiles a kernel for each number of tokens, so larger batches are filled to a multiple
QUANTISE_FROM = 256  # the width below which rounding costs more time than it saves


class Unpadded:
    def __init__(self, model: Any, layers: Sequence[tuple[Linear, ...]]) -> None:
        tune_heap()
        self.model, self.layers, self.heads = model, layers, model.config.num_attention_heads
        self.linears = [linear for layer in layers for linear in layer]
        self.is_wide = model.config.hidden_size >= QUANTISE_FROM

    def __call__(self, rows: list[Tokens], types: list[Tokens] | None = None) -> list[Tensor]:
        """The last states [texts, length, d] of each run of equally long rows."""
        runs = [(len(list(run)), length) for length, run in groupby(map(len, rows))]
        total = sum(map(len, rows))
        spare = -total % STRIDE if total > 8 * STRIDE else 0
        filled = [*runs, (1, spare)] if spare else runs
        ids, kinds = (torch.tensor([*chain(*table), *[0] * spare]) for table in (rows, types or [[0] * total]))
        positions = torch.cat([torch.arange(length).repeat(count) for count, length in filled])
        return list(_by_run(self._states(ids, positions, kinds, filled)[:total], runs))

    def _states(self, ids: Tensor, positions: Tensor, kinds: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def quantise(self, samples: list[Tokens]) -> None:
        """Switch to int8, calibrated on these rows."""
        for linear in self.linears:
            linear.observed = []
        self(samples)
        for linear in self.linears:
            linear.quantise(torch.cat(linear.observed or []))
            linear.observed, linear.quantised = None, True

    def settle(self, *, int8: bool) -> None:
        """After `quantise`, keep one form of the weights and free the other."""
        for linear in self.linears:
            linear.quantised = int8
            delattr(linear, "weight" if int8 else "products")


def _by_run(tokens: Tensor, runs: list[tuple[int, int]]) -> Iterator[Tensor]:
    """[tokens, ...] as [texts, length, ...] for each run."""
    pieces = tokens.split([count * length for count, length in runs])
    return (part.unflatten(0, run) for part, run in zip(pieces, runs, strict=True))


def _joined(attended: list[Tensor]) -> Tensor:
    """Each run's [texts, heads, length, d] as one [tokens, heads * d]."""
    return torch.cat([run.transpose(1, 2).flatten(2).flatten(0, 1) for run in attended])


class Bert(Unpadded):
    FAMILIES = ("bert", "roberta", "xlm-roberta", "mpnet")

    def __init__(self, model: Any) -> None:
        self.is_mpnet, self.norms, layers = model.config.model_type == "mpnet", [], []
        for block in model.encoder.layer:
            if self.is_mpnet:
                own, norm = block.attention.attn, block.attention.LayerNorm
                attention = Linear(own.q, own.k, own.v), Linear(own.o)
            else:
                own, norm = block.attention.self, block.attention.output.LayerNorm
                attention = Linear(own.query, own.key, own.value), Linear(block.attention.output.dense)
            layers.append((*attention, Linear(block.intermediate.dense), Linear(block.output.dense)))
            self.norms.append((norm, block.output.LayerNorm))
        super().__init__(model, layers)
        self.activation = model.encoder.layer[0].intermediate.intermediate_act_fn
        self.first_position = 0 if model.config.model_type == "bert" else model.embeddings.padding_idx + 1
        self.bias = cache(self._bias)

    def _bias(self, length: int) -> Tensor | None:
        return self.model.encoder.compute_position_bias(torch.empty(1, length)) if self.is_mpnet else None

    def _states(self, ids: Tensor, positions: Tensor, kinds: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        places = positions[None] + self.first_position
        states = self.model.embeddings(input_ids=ids[None], position_ids=places, token_type_ids=kinds[None])[0]
        for (project, mix, up, down), (first, second) in zip(self.layers, self.norms, strict=True):
            attended = [
                scaled_dot_product_attention(queries, keys, values, self.bias(run.shape[1]))
                for run in _by_run(project(states).unflatten(1, (3, self.heads, -1)), runs)
                for queries, keys, values in [run.permute(2, 0, 3, 1, 4)]
            ]
            states = first(mix(_joined(attended)).add_(states))
            states = second(down(self.activation(up(states))).add_(states))
        return states


class Llama(Unpadded):
    """Every row continues one `opening`, whose keys and values are computed once."""

    FAMILIES = ("llama", "qwen2", "qwen3")

    def __init__(self, model: Any, opening: Tokens) -> None:
        layers = [
            (
                Linear(own.q_proj, own.k_proj, own.v_proj),
                Linear(own.o_proj),
                Linear(mlp.gate_proj, mlp.up_proj),
                Linear(mlp.down_proj),
            )
            for own, mlp in ((block.self_attn, block.mlp) for block in model.layers)
        ]
        super().__init__(model, layers)
        with torch.no_grad():
            past = model(input_ids=torch.tensor([opening]), use_cache=True).past_key_values.layers
        self.past, self.start = [(layer.keys, layer.values) for layer in past], len(opening)
        self.key_heads, self.visible = model.config.num_key_value_heads, cache(self._visible)

    def _visible(self, length: int) -> Tensor:
        return torch.full((length, self.start + length), -torch.inf).triu(self.start + 1)

    def _states(self, ids: Tensor, positions: Tensor, kinds: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        states, sizes = self.model.embed_tokens(ids), [self.heads, self.key_heads, self.key_heads]
        cos, sin = (it[0, :, None] for it in self.model.rotary_emb(states, positions[None] + self.start))
        half = sin.shape[2] // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], 2)
        for block, (project, mix, up, down), past in zip(self.model.layers, self.layers, self.past, strict=True):
            heads = project(block.input_layernorm(states)).unflatten(1, (sum(sizes), -1))
            if hasattr(block.self_attn, "q_norm"):
                queries, keys, _ = heads.split(sizes, 1)
                queries[:], keys[:] = block.self_attn.q_norm(queries), block.self_attn.k_norm(keys)
            turned = heads[:, : -self.key_heads]
            torch.addcmul(turned.roll(half, 2).mul_(sin), turned, cos, out=turned)
            attended = []
            for run in _by_run(heads, runs):
                queries, *own = run.transpose(1, 2).split(sizes, 1)
                keys, values = (
                    torch.cat([old.expand(len(run), -1, -1, -1), new], 2) for old, new in zip(past, own, strict=True)
                )
                attended.append(
                    scaled_dot_product_attention(queries, keys, values, self.visible(run.shape[1]), enable_gqa=True)
                )
            states = mix(_joined(attended)).add_(states)
            gate, value = up(block.post_attention_layernorm(states)).chunk(2, 1)
            states = down(block.mlp.act_fn(gate).mul_(value)).add_(states)
        return self.model.norm(states)
