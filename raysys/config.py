"""Every setting, as one strict tree. Presets are YAML files that override parts of it."""

import codecs
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from raysys.errors import InputError, describe

PRESETS = files("raysys") / "presets"

Role = Literal[
    "user_id",
    "item_id",
    "rating",
    "weight",
    "type",
    "timestamp",
    "split",
    "embedding",
    "rank",
    "score",
    "attributes",
    "expires_at",
]
TableName = Literal[
    "interactions",
    "items",
    "users",
    "history",
    "among",
    "exclude",
    "truth",
    "recommendations",
    "user-embeddings",
    "item-embeddings",
]

ITEM_ENCODER = "sentence-transformers/all-mpnet-base-v2"
PROFILE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

CLICKS = ("view", "click", "play", "read", "watch", "listen")
PURCHASES = ("purchase", "buy", "order", "transaction")
TYPE_WEIGHTS = {
    **dict.fromkeys(["dislike", "thumbsdown", "hide", "skip", "return", "refund"], -1.0),
    **dict.fromkeys(["impression", "removefromcart"], 0.0),
    **dict.fromkeys(CLICKS, 1.0),
    **dict.fromkeys(["like", "thumbsup", "save", "share", "wishlist", "cart", "addtocart"], 2.0),
    **dict.fromkeys(PURCHASES, 4.0),
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class ReadSettings(Section):
    columns: dict[Role, str] = Field({}, description="The header that holds each role; an empty name ignores the role.")
    headers: dict[TableName, list[str]] = Field(
        {}, description="Column names for tables with no header row; a last `...` skips the rest."
    )
    separator: str | None = Field(
        None, min_length=1, max_length=4, description="Field separator; found from the header."
    )
    encoding: str = Field("utf-8", description="Encoding of text files.")
    escape: Literal['"', "\\"] = Field('"', description="What stands before a quote inside a quoted field.")
    item_lists: int | None = Field(
        None,
        description="Each interactions line is a user: a count, then item numbers, to which this is added.",
    )
    date_order: Literal["dmy", "mdy"] | None = Field(None, description="How to read dates such as 01/02/2024.")

    _remembered: dict[Role, str] = PrivateAttr({})

    def remembering(self, earlier: "ReadSettings") -> "ReadSettings":
        """A copy that also recognises the columns named for training, but does not insist on them."""
        copy = self.model_copy(update={"date_order": self.date_order or earlier.date_order})
        copy._remembered = earlier.columns
        return copy

    def column_for(self, role: Role) -> str | None:
        return self.columns.get(role, self._remembered.get(role))

    @field_validator("encoding")
    @classmethod
    def _known_codec(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'") from None


class DataSettings(Section):
    text_columns: list[str] | None = Field(None, min_length=1, description="Item columns to read; those with words.")
    profile_columns: list[str] | None = Field(None, min_length=1, description="User columns to read; all but ids.")
    min_rating: float | None = Field(None, description="Lowest rating that is a like; chosen from the scale.")
    types: dict[str, float] = Field({}, description="Weights of event types, added to the built-in ones.")
    split: Literal["auto", "random", "time"] = Field(
        "auto", description="How to hold out rows; auto obeys a `split` column, and is random without one."
    )
    refit: bool = Field(True, description="After validating on its own split, fit again on every row.")


class LoraSettings(Section):
    rank: int = Field(0, ge=0, description="LoRA rank; 0 keeps the encoder frozen.")
    alpha: int = Field(32, gt=0, description="LoRA scale, divided by the rank.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout on the adapters' input.")
    layers: int | None = Field(None, ge=1, description="Adapt only this many top layers.")


class EncoderSettings(Section):
    model: str = Field(ITEM_ENCODER, description="A sentence encoder or causal LLM: hub name or folder.")
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")
    max_tokens: int = Field(128, ge=4, description="Tokens of item text that are read.")
    mean_of_text: bool = Field(True, description="Causal LLMs: add the text's mean state to the last token's.")
    int8: bool = Field(
        True, description="Infer in 8-bit integers on a CPU with VNNI instructions; the reranker follows it."
    )
    lora: LoraSettings = LoraSettings()


class HeadSettings(Section):
    hidden: int = Field(1024, ge=0, description="Width of the residual MLP; 0 gives the paper's linear head.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout in the head.")
    length: float | None = Field(12.0, gt=0, description="Length of item vectors; null leaves it free.")


class BackboneSettings(Section):
    kind: Literal["als", "mf", "ngcf", "lightgcn"] = Field("als", description="The collaborative model.")
    width: int = Field(0, ge=0, description="Width of its embeddings; 0 chooses as for the vocabulary.")
    sweeps: int = Field(8, ge=1, description="ALS: passes over users and items.")
    confidence: float = Field(40.0, gt=0, description="ALS: extra weight of an interaction.")
    ridge: float = Field(100.0, gt=0, description="ALS: regularisation.")
    orientation: Literal["user", "item"] = Field("user", description="BPR: whose positives face negatives (Eq. 9).")
    steps: int = Field(800, ge=1, description="BPR: optimiser steps.")
    batch_size: int = Field(32768, ge=1, description="BPR: pairs a step.")
    layers: int | None = Field(None, ge=1, description="BPR: graph convolutions; 1 for NGCF and 3 for LightGCN.")
    learning_rate: float | None = Field(None, gt=0, description="BPR: Adam's peak rate; by default, as suits the kind.")
    decay: float | None = Field(None, ge=0, description="BPR: L2 penalty on a batch's embeddings; as suits the kind.")


class VocabularySettings(Section):
    width: int = Field(
        0, ge=0, description="Width of user and item vectors; 0 is 256, or 128 above 500,000 users, or 64 above 4M."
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
    epochs: int = Field(8, ge=1, description="Most epochs; validation picks the best.")
    patience: int = Field(3, ge=1, description="Stop after this many epochs without a better validation loss.")
    batch_size: int | None = Field(None, ge=1, description="Items a step over all workers; a 50th of them, 8 to 256.")
    learning_rate: float = Field(1e-3, gt=0, description="Peak rate of the adapters and the head.")
    user_learning_rate: float = Field(2e-3, gt=0, description="Peak rate of the vocabulary.")
    item_weighting: float = Field(
        0.5, ge=0, le=1, description="An item counts as its interactions to this power; 0 is Eq. 11."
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
    steps: int = Field(600, ge=1, description="Optimiser steps that fit each blend.")
    spread: float = Field(
        0.0, ge=0, le=10, description="Trades accuracy for exposure: this times log likes is taken off."
    )


class ProfileSettings(Section):
    model: str | None = Field(
        None, description="Reads free-text profiles; MiniLM beside the default encoder, and otherwise `encoder.model`."
    )
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")


class RerankSettings(Section):
    enabled: bool = Field(False, description="Rerank each newcomer's best candidates with a cross-encoder.")
    model: str = Field("cross-encoder/ms-marco-MiniLM-L6-v2", description="The cross-encoder: hub name or folder.")
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")
    max_tokens: int = Field(64, ge=8, description="Tokens of a user and an item together.")
    steps: int = Field(400, ge=0, description="Fine-tuning steps of 32 pairs; 0 keeps it as pretrained.")
    lora: LoraSettings = Field(
        LoraSettings(rank=16), description="Its adapters. It has the settings of `encoder.lora`."
    )
    pools: list[PositiveInt] = Field([10, 20, 40], min_length=1, description="Pool sizes that validation chooses from.")
    users: int = Field(1000, ge=1, description="Replayed users that calibrate it and choose the pool.")

    def depth(self, k: int) -> int:
        """How long a list must be before reranking, to give k after it."""
        return k + max(self.pools) if self.enabled else k


class Settings(Section):
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the split, initialisation and sample order.")
    read: ReadSettings = ReadSettings()
    data: DataSettings = DataSettings()
    encoder: EncoderSettings = EncoderSettings()
    head: HeadSettings = HeadSettings()
    vocabulary: VocabularySettings = VocabularySettings()
    backbone: BackboneSettings = BackboneSettings()
    train: TrainSettings = TrainSettings()
    cold: ColdSettings = ColdSettings()
    ranking: RankingSettings = RankingSettings()
    profiles: ProfileSettings = ProfileSettings()
    rerank: RerankSettings = RerankSettings()

    @property
    def profile_encoder(self) -> EncoderSettings:
        """A profile is encoded while its user waits, which takes the default item encoder too long."""
        model = self.profiles.model or (PROFILE_ENCODER if self.encoder.model == ITEM_ENCODER else self.encoder.model)
        revision = self.encoder.revision if model == self.encoder.model else self.profiles.revision
        return self.encoder.model_copy(update={"model": model, "revision": revision, "lora": LoraSettings()})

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

    def sized(self, users: int) -> "Settings":
        """A copy in which what was left to choose suits this many users."""
        width = 256 if users <= 500_000 else 128 if users <= 4_000_000 else 64
        softmax, precision = self.train.softmax, self.vocabulary.precision
        if softmax == "auto":
            softmax = "sampled" if users > 100_000 or precision == "float16" else "full"
        if precision == "auto":
            precision = "float16" if users > 2_000_000 and softmax == "sampled" else "float32"
        vocabulary = {"width": self.vocabulary.width or width, "precision": precision}
        return self.with_values(
            {"vocabulary": vocabulary, "backbone.width": self.backbone.width or width, "train.softmax": softmax}
        )

    def with_values(self, values: Mapping[str, Any]) -> "Settings":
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
