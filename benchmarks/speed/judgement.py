"""Text-to-judgement (Eq. 1-2) beside text-to-distribution, on the LLM that a model was trained from.

A regression from text to the backbone filters the users to 20 candidates. The LLM, not fine-tuned, then reads each
candidate's likes with the new item, and answers yes or no.
"""

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import raysys
from benchmarks.speed.setting import Result, Setting
from benchmarks.timing import milliseconds
from raysys import Model

CANDIDATES = 20
PROMPT_TOKENS = 274  # ColdLLM's mean on CiteULike, in FilterLLM's Table 2


class Judge:
    def __init__(self, model: Model) -> None:
        name, revision = model.settings.encoder.model, model.settings.encoder.revision
        self.model, self.tokenizer = model, AutoTokenizer.from_pretrained(name, revision=revision)
        self.llm = AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype=torch.float32).eval()
        self.answers = [self.tokenizer.encode(word, add_special_tokens=False)[0] for word in (" Yes", " No")]

    def candidates(self, item: int) -> list[str]:
        (users,) = self.model.loaded.load_shard(range(self.model.manifest.users)).segments
        scores = users.embeddings @ self.model.loaded.catalogue.columns.regressed.base[item]
        return users.directory.ids_of(scores.topk(CANDIDATES).indices.numpy()).tolist()

    def prompt(self, user: str, item: int) -> list[int]:
        """The user's likes, those nearest to the item first, repeated if they are too few to fill the prompt."""
        catalogue = self.model.loaded.catalogue
        liked = self.model.loaded.shard.look_up([user]).history.indices
        features = catalogue.columns.features.base
        nearest = liked[(features[liked] @ features[item]).argsort(descending=True).numpy()]
        question = self.tokenizer.encode(f'. Will the user like "{catalogue.texts[item]}"? Answer Yes or No. Answer:')
        history = self.tokenizer.encode(
            "A user liked " + "; ".join(catalogue.texts[row] for row in np.resize(nearest, 100))
        )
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


def compare(setting: Setting) -> list[Result]:
    model = raysys.load(setting.llm_model())
    judge, titles = Judge(model), iter(setting.titles(64))
    prompts = [judge.prompt(user, 0) for user in judge.candidates(0)]
    assert {len(prompt) for prompt in prompts} == {PROMPT_TOKENS}
    assert judge.says_yes(prompts[:4]) == [judge.says_yes([prompt])[0] for prompt in prompts[:4]]
    ours = milliseconds(lambda: model.audience([next(titles)], CANDIDATES), 50)
    singly = milliseconds(lambda: [judge.says_yes([prompt]) for prompt in prompts], 1)
    return [
        Result("judgement", ours, singly, "ms", {"batched": round(milliseconds(lambda: judge.says_yes(prompts), 1))})
    ]
