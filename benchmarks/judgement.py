"""Text-to-judgement (Eq. 1-2) beside text-to-distribution, on the LLM that a model was trained from.

    python -m benchmarks.judgement MODEL DATA_FOLDER

A regression from text to the backbone filters the users to 20 candidates. The LLM, not fine-tuned, then reads each
candidate's likes with the new item, and answers yes or no.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer

import raysys
from raysys.inference import Model

CANDIDATES = 20
PROMPT_TOKENS = 274  # ColdLLM's mean on CiteULike, in FilterLLM's Table 2


class Judge:
    def __init__(self, model: Model) -> None:
        name, revision = model.settings.encoder.model, model.settings.encoder.revision
        self.model, self.tokenizer = model, AutoTokenizer.from_pretrained(name, revision=revision)
        self.llm = AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype=torch.float32).eval()
        self.answers = [self.tokenizer.encode(word, add_special_tokens=False)[0] for word in (" Yes", " No")]

    def candidates(self, item: int) -> list[str]:
        scores = self.model.shard.embeddings @ self.model.catalogue.tensors["regressed"][item]
        return self.model.shard.positions[scores.topk(CANDIDATES).indices.numpy()].tolist()

    def prompt(self, user: str, item: int) -> list[int]:
        """As many of the user's likes as fit, those nearest to the item first."""
        catalogue = self.model.catalogue
        liked = self.model.shard.look_up([user], len(catalogue)).history.indices
        nearest = liked[
            (catalogue.tensors["features"][liked] @ catalogue.tensors["features"][item])
            .argsort(descending=True)
            .numpy()
        ]
        question = self.tokenizer.encode(f'. Will the user like "{catalogue.texts[item]}"? Answer Yes or No. Answer:')
        history = self.tokenizer.encode("A user liked " + "; ".join(catalogue.texts[row] for row in nearest[:50]))
        return history[: PROMPT_TOKENS - len(question)] + question

    @torch.inference_mode()
    def says_yes(self, prompts: list[list[int]]) -> list[bool]:
        length = max(map(len, prompts))
        ids = torch.tensor([[0] * (length - len(prompt)) + prompt for prompt in prompts])
        mask = torch.tensor([[0] * (length - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        yes, no = (
            self.llm(input_ids=ids, attention_mask=mask, logits_to_keep=1, use_cache=False)
            .logits[:, -1, self.answers]
            .T
        )
        return (yes > no).tolist()


def main(folder: Path, data: Path, items: int = 8) -> None:
    model = raysys.load(folder)
    judge = Judge(model)
    tests = pd.read_parquet(data / "interactions.parquet").query("split == 'cold_test'")
    liked = tests.groupby("item_id")["user_id"].agg(set).sample(items, random_state=0)
    seconds = dict.fromkeys(["judgement, one at a time", "judgement, batched", "distribution"], 0.0)
    hits: dict[str, list[bool]] = {"judgement": [], "distribution": []}
    lengths: list[int] = []
    model.audience(["warm up"])
    judge.says_yes([judge.answers])
    for item, fans in zip(model.catalogue.rows(liked.index.tolist()), liked, strict=True):
        users = judge.candidates(item)
        prompts = [judge.prompt(user, item) for user in users]
        marks = [time.perf_counter()]
        verdicts = [judge.says_yes([prompt])[0] for prompt in prompts]
        marks.append(time.perf_counter())
        judge.says_yes(prompts)
        marks.append(time.perf_counter())
        audience = model.audience([model.catalogue.texts[item]], CANDIDATES)
        marks.append(time.perf_counter())
        for name, taken in zip(seconds, np.diff(marks).tolist(), strict=True):
            seconds[name] += taken
        hits["judgement"] += [user in fans for user, yes in zip(users, verdicts, strict=True) if yes]
        hits["distribution"] += [user in fans for user in audience["user_id"]]
        lengths += map(len, prompts)
    print(f"{items} items, prompts of {np.mean(lengths):.0f} tokens")
    for name, taken in seconds.items():
        print(f"{name}: {1000 * taken / items:.0f} ms an item, {taken / seconds['distribution']:.0f}x")
    for name, found in hits.items():
        print(f"{name}: {sum(found)} of {len(found)} simulated pairs are test rows")


if __name__ == "__main__":
    typer.run(main)
