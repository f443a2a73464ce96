"""Every setting, as one strict tree. Presets are YAML files that override parts of it."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, ValidationError, model_validator

from raysys.config.encoders import EncoderSettings, LoraSettings, ProfileSettings, RerankSettings
from raysys.config.section import Section
from raysys.config.tables import DataSettings, ReadSettings, Role, TableName
from raysys.errors import InputError, describe

__all__ = ["EncoderSettings", "LoraSettings", "ReadSettings", "RerankSettings", "Role", "Settings", "TableName"]

PRESETS = files("raysys") / "presets"


class HeadSettings(Section):
    hidden: int = Field(1024, ge=0, description="Width of the residual MLP; 0 gives the paper's linear head.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout in the head.")
    length: float | None = Field(12.0, gt=0, description="Length of item vectors; null leaves it free.")
    both_encoders: bool = Field(False, description="Also read the features of `profiles.model`, which stays frozen.")


class BackboneSettings(Section):
    kind: Literal["als", "mf", "ngcf", "lightgcn"] = Field("als", description="The collaborative model.")
    width: int = Field(0, ge=0, description="Width of its embeddings; 0 chooses as for the vocabulary.")
    sweeps: int = Field(8, ge=1, description="ALS: passes over users and items.")
    confidence: float | None = Field(
        None, gt=0, description="ALS: extra weight of an interaction; 40, or up to 200 in a sparse log."
    )
    ridge: float | None = Field(None, gt=0, description="ALS: regularisation; 100, or up to 500 in a sparse log.")
    orientation: Literal["user", "item"] = Field("user", description="BPR: whose positives face negatives (Eq. 9).")
    steps: int = Field(800, ge=1, description="BPR: optimiser steps.")
    batch_size: int = Field(32768, ge=1, description="BPR: pairs a step.")
    layers: int | None = Field(None, ge=1, description="BPR: graph convolutions; 1 for NGCF and 3 for LightGCN.")
    learning_rate: float | None = Field(None, gt=0, description="BPR: Adam's peak rate; by default, as suits the kind.")
    decay: float | None = Field(None, ge=0, description="BPR: L2 penalty on a batch's embeddings; as suits the kind.")


class VocabularySettings(Section):
    width: int = Field(
        0,
        ge=0,
        description="Of user and item vectors; 0 is 256, or 128 above 500,000 users, or 64 above 4M or if compact.",
    )
    precision: Literal["auto", "float32", "float16"] = Field(
        "auto", description="Of users' vectors and embeddings; float16 above 2M users with a sampled softmax."
    )
    init: Literal["text", "collaborative", "random"] = Field(
        "text", description="Start users at the mean vector of their items, at their teacher's embedding, or at random."
    )
    bias: bool = Field(True, description="Learn a bias for each user.")
    guiding: float = Field(0.0, ge=0, description="λ of Eq. 14: the pull towards the teacher's item embeddings.")
    teacher: BackboneSettings = Field(
        BackboneSettings(kind="lightgcn", orientation="item"),
        description="The model of Eq. 9, as wide as the vocabulary. It has the settings of `backbone`.",
    )

    @property
    def needs_teacher(self) -> bool:
        return self.init == "collaborative" or self.guiding > 0


class TrainSettings(Section):
    workers: int | None = Field(None, ge=1, description="Ray Train workers; one for each GPU, or one without GPUs.")
    cpus: int | None = Field(None, ge=1, description="Of each worker; as many as its share of the largest nodes.")
    retries: int = Field(3, ge=0, description="How often a run goes on by itself after losing a worker.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where workers compute.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="Of adapters in training; bfloat16 where the hardware has it."
    )
    zero_stage: int = Field(2, ge=1, le=3, description="DeepSpeed ZeRO stage.")
    offload: bool = Field(False, description="Keep the encoder's weights in CPU memory between uses; needs stage 3.")
    gradient_checkpointing: bool = Field(
        False, description="Recompute the encoder's activations instead of keeping them."
    )
    softmax: Literal["auto", "full", "sampled"] = Field(
        "auto", description="Over all users with Adam, or over a sample with row-wise Adagrad; sampled above 100,000."
    )
    negatives: int = Field(8192, ge=1, description="Users that a step of the sampled softmax draws.")
    epochs: int = Field(4, ge=1, description="Most epochs; validation picks the best.")
    tuned_epochs: int | None = Field(
        None, ge=1, description="Only so many last epochs tune adapters; the quick ones before fit the head and users."
    )
    patience: int = Field(3, ge=1, description="Stop after this many epochs without a better validation loss.")
    batch_size: int | None = Field(None, ge=1, description="Items a step over all workers; a 50th of them, 8 to 256.")
    learning_rate: float = Field(1e-3, gt=0, description="Peak rate of the adapters and the head.")
    user_learning_rate: float = Field(5e-4, gt=0, description="Peak rate of the vocabulary.")
    item_weighting: float = Field(
        0.5, ge=0, le=1, description="An item counts as its interactions to this power; 0 is Eq. 11."
    )


class CatalogueSettings(Section):
    compact: bool | None = Field(
        None, description="Keep less of each item, and train on a sample of them; null does above 131,072 items."
    )


class ColdSettings(Section):
    k: int = Field(20, ge=1, le=1000, description="K of Eq. 15: simulated users of a cold item.")
    sampling: Literal["top", "sample"] = Field("top", description="Take the K likeliest, or draw K from the top 10 K.")
    update: Literal["fold-in", "retrain"] = Field(
        "fold-in", description="Eq. 5: move only the cold item, or refit the backbone on real and simulated pairs."
    )
    text_estimates: bool = Field(True, description="Average the fold-in with two estimates made from the text.")

    @property
    def pool(self) -> int:
        """How many of an item's likeliest users the simulation needs."""
        return self.k * (10 if self.sampling == "sample" else 1)


class RankingSettings(Section):
    blend: bool = Field(True, description="Blend several signals; false ranks by the backbone alone.")
    steps: int = Field(600, ge=1, description="Optimiser steps that fit the scorer.")
    sequence_epochs: int = Field(20, ge=1, description="Of the sequence model; a large log gets fewer.")
    scored_whole: int = Field(
        32_768, ge=0, description="In a catalogue of more items, a list scores only what the retrievers propose."
    )
    spread: float = Field(
        0.0, ge=0, le=10, description="Trades accuracy for exposure: this times log likes is taken off."
    )


class Settings(Section):
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the split, initialisation and sample order.")
    read: ReadSettings = ReadSettings()
    data: DataSettings = DataSettings()
    encoder: EncoderSettings = EncoderSettings()
    head: HeadSettings = HeadSettings()
    vocabulary: VocabularySettings = VocabularySettings()
    backbone: BackboneSettings = BackboneSettings()
    train: TrainSettings = TrainSettings()
    catalogue: CatalogueSettings = CatalogueSettings()
    cold: ColdSettings = ColdSettings()
    ranking: RankingSettings = RankingSettings()
    profiles: ProfileSettings = ProfileSettings()
    rerank: RerankSettings = RerankSettings()

    @property
    def profile_encoder(self) -> EncoderSettings:
        return self.profiles.beside(self.encoder)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.vocabulary.guiding and self.vocabulary.init == "text":
            raise ValueError("vocabulary.guiding needs vocabulary.init=collaborative or random")
        if self.rerank.steps and not self.rerank.lora.rank:
            raise ValueError("rerank.steps needs rerank.lora.rank of at least 1")
        if self.vocabulary.precision == "float16" and self.train.softmax == "full":
            raise ValueError("vocabulary.precision=float16 needs train.softmax=sampled")
        if self.train.offload and self.train.zero_stage != 3:
            raise ValueError("train.offload needs train.zero_stage=3")
        if {self.vocabulary.width, self.backbone.width} & {1, 2, 3}:
            raise ValueError("vocabulary.width and backbone.width must be at least 4, or 0 to choose by size")
        return self

    def sized(self, users: int, items: int = 0) -> Settings:
        """A copy in which what was left to choose suits this many users and items."""
        width = 256 if users <= 500_000 else 128 if users <= 4_000_000 else 64
        compact = items > 1 << 17 if self.catalogue.compact is None else self.catalogue.compact
        width = 64 if compact else width
        softmax, precision = self.train.softmax, self.vocabulary.precision
        if softmax == "auto" and users:
            softmax = "sampled" if users > 100_000 or precision == "float16" else "full"
        if precision == "auto" and users:
            precision = "float16" if users > 2_000_000 and softmax == "sampled" else "float32"
        vocabulary = {"width": self.vocabulary.width or width, "precision": precision}
        chosen = {"vocabulary": vocabulary, "backbone.width": self.backbone.width or width, "train.softmax": softmax}
        return self.with_values(chosen | {"catalogue.compact": compact})

    def with_values(self, values: Mapping[str, Any]) -> Settings:
        """A copy with overrides, whose keys may be dotted paths or nested mappings."""
        try:
            return Settings.model_validate(_override(self.model_dump(), values))
        except ValidationError as error:
            raise InputError(f"setting {describe(error)}") from None


def _override(tree: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(tree) if isinstance(tree, Mapping) else {}
    for path, value in values.items():
        key, _, rest = str(path).partition(".")
        value = {rest: value} if rest else value
        merged[key] = _override(merged.get(key), value) if isinstance(value, Mapping) else value
    return merged


def preset_names() -> list[str]:
    return ["default", *sorted(path.name.removesuffix(".yaml") for path in PRESETS.iterdir())]


def load_settings(config: str | Path | Settings | None = None, values: Mapping[str, Any] | None = None) -> Settings:
    """The defaults, overridden by a preset or YAML file, then by `values`."""
    if isinstance(config, Settings):
        return config.with_values(values or {})
    if config in (None, "default"):
        return Settings().with_values(values or {})
    path = PRESETS / f"{config}.yaml" if config in preset_names() else Path(str(config))
    if not path.is_file():
        raise InputError(f"'{config}' is neither a YAML file nor a preset ({', '.join(preset_names())})")
    tree = _parse_yaml(path.read_bytes(), str(config)) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{config}: expected a mapping of settings")
    return Settings().with_values(_override(_override({}, tree), values or {}))


def split_assignments(assignments: Sequence[str], option: str) -> dict[str, str]:
    """The `key=value` arguments of a repeatable option."""
    if wrong := [assignment for assignment in assignments if "=" not in assignment]:
        raise InputError(f"{option} takes key=value, got '{wrong[0]}'")
    return {key.strip(): value for key, _, value in (assignment.partition("=") for assignment in assignments)}


def parse_values(assignments: Sequence[str]) -> dict[str, Any]:
    """The arguments of `--set`, whose values are YAML."""
    return {key: _parse_yaml(value, f"--set {key}") for key, value in split_assignments(assignments, "--set").items()}


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{origin}: not valid YAML: {' '.join(str(error).split())}") from None
