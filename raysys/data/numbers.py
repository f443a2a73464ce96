"""The one rule for commas in a number."""

import re

AMBIGUOUS = r"[+-]?[1-9]\d{0,2},\d{3}"  # 1,249 is above a thousand to some, and below two to others
THOUSANDS_COMMAS = re.compile(r"[+-]?\d{1,3}(,\d{3})+\.\d+")
DECIMAL_COMMA = re.compile(rf"(?!{AMBIGUOUS}$)[+-]?(\d+([.\s]\d{{3}})*)?,\d+([eE][+-]?\d+)?")


def with_decimal_point(text: str) -> str:
    """`1,249.50`, `1.249,50` and `1 249,50` as `1249.50`. Any other text stays as it is."""
    if THOUSANDS_COMMAS.fullmatch(text):
        return text.replace(",", "")
    if DECIMAL_COMMA.fullmatch(text):
        return re.sub(r"[.\s]", "", text).replace(",", ".")
    return text
