from raysys.data.columns import profile_text
from raysys.recommend.profiles import ProfileTerms, common_terms, count_terms


def test_attributes_are_what_many_users_share():
    profile = profile_text({"User ID": "7", "Age": "25", "job": "cook", "note": "x"}, ["age", "job"])
    assert profile == "age: 25, job: cook"
    attributes = ProfileTerms(common_terms(count_terms([profile] * 5 + ["my secret"] * 4)))
    assert set(attributes.terms) == {"age", "25", "age 25", "job", "cook", "job cook"}
    assert [attributes.novelty(text) for text in (profile, "cook dramas", "")] == [0, 0.5, 0]
