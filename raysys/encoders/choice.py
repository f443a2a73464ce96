"""Choosing the pretrained encoder that can read a catalogue."""

from collections.abc import Sequence

from raysys.config import Settings
from raysys.config.encoders import FOR_ENGLISH, MULTILINGUAL_ENCODER
from raysys.platform.ranges import slices

SAMPLED = 1600  # texts
TOGETHER = 8  # a title alone is too short to tell its language
CHARACTERS = 200
NOT_ENGLISH = 0.3  # of the catalogue: from so much on, it needs a multilingual encoder


def choose_encoders(settings: Settings, texts: Sequence[str]) -> tuple[Settings, str]:
    """The settings with both models named, and a line for the summary."""
    wanted = settings.encoder.model, settings.profiles.model
    share = share_not_english(texts) if FOR_ENGLISH.keys() & wanted else 0.0
    items, why = choose_encoder(settings.encoder.model, share)
    profiles = settings.profiles.model and choose_encoder(settings.profiles.model, share)[0]
    return settings.with_values({"encoder.model": items, "profiles.model": profiles}), why


def choose_encoder(wanted: str, not_english: float) -> tuple[str, str]:
    """The model for a catalogue with that share of other languages, and a line for the summary."""
    if wanted not in FOR_ENGLISH:
        return wanted, f"Encoder: {wanted}"
    if not_english < NOT_ENGLISH:
        return FOR_ENGLISH[wanted], f"Encoder: {FOR_ENGLISH[wanted]}, since the items are in English (encoder.model)"
    reason = f"since about {not_english:.0%} of the items are not in English (encoder.model)"
    return MULTILINGUAL_ENCODER, f"Encoder: {MULTILINGUAL_ENCODER}, which is multilingual, {reason}"


def share_not_english(texts: Sequence[str]) -> float:
    from py3langid import classify

    sample = [text[:CHARACTERS].lower() for text in texts[:: 1 + len(texts) // SAMPLED] if text]
    languages = [classify(" ".join(sample[some]))[0] for some in slices(len(sample), TOGETHER)]
    return sum(language != "en" for language in languages) / max(1, len(languages))
