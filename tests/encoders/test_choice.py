import pytest

from raysys.config import load_settings
from raysys.config.encoders import ITEM_ENCODER, MULTILINGUAL_ENCODER, PROFILE_ENCODER, SECOND_ENCODER
from raysys.data.generated import generate
from raysys.encoders.choice import choose_encoder, choose_encoders, share_not_english
from tests.languages import PRODUCTS, generate_in

ENGLISH = generate().items["title"].str.upper().tolist()


@pytest.mark.parametrize("language", PRODUCTS)
def test_another_language_gets_the_multilingual_encoder_unless_one_is_named(language):
    titles = generate_in(language)[1]["title"].tolist()
    for catalogue in (titles, ENGLISH[:150] + titles):
        assert {choose_encoder(it, share_not_english(catalogue))[0] for it in ("auto", "auto-small")} == {
            MULTILINGUAL_ENCODER
        }
    assert choose_encoder(ITEM_ENCODER, share_not_english(titles))[0] == ITEM_ENCODER


def test_english_with_a_few_foreign_or_empty_titles_keeps_its_encoder():
    titles = ENGLISH + generate_in("spanish")[1]["title"].tolist()[:20] + [""] * 500
    assert [choose_encoder(it, share_not_english(titles))[0] for it in ("auto", "auto-small")] == [
        ITEM_ENCODER,
        PROFILE_ENCODER,
    ]


@pytest.mark.parametrize(("preset", "second"), [("best", SECOND_ENCODER), ("llm", ITEM_ENCODER)])
def test_the_second_encoder_goes_by_the_language_too(preset, second):
    spanish, settings = generate_in("spanish")[1]["title"].tolist(), load_settings(preset)
    assert choose_encoders(settings, ENGLISH)[0].profile_encoder.model == second
    assert choose_encoders(settings, spanish)[0].profile_encoder.model == MULTILINGUAL_ENCODER
