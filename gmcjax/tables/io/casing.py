"""One answer typed in several ways: Yes, yes and YES."""

import re
from collections import defaultdict
from collections.abc import Collection

import pandas as pd

from gmcjax.arguments import listing
from gmcjax.tables import naming
from gmcjax.tables.io.options import Say

_SHORT_ANSWERS = {"no", "ok", "y", "n", "m", "f"}
_PAIRS = re.compile(r"((.)\2\W*)+")


def in_one_case(name: str, cells: pd.Series, levels: Collection[str], say: Say) -> pd.Series:
    if not (changes := _respellings(name, cells, levels)):
        return cells
    say(
        f"Column {name!r}: read {listing(f'{old!r} as {new!r}' for old, new in changes.items())}. "
        "If case matters, list each spelling under 'levels' in the spec."
    )
    return cells.mask(cells.isin(changes), cells.map(changes)).astype(cells.dtype)


def _respellings(name: str, cells: pd.Series, levels: Collection[str]) -> dict[str, str]:
    """Map each text to its stated level, or else its commonest spelling, if only case differs.

    The map is empty where case may carry meaning: in identifiers, in a column with twins that are
    no words, such as the genotypes Aa and AA, and where `levels` has both spellings.
    """
    counts = cells.value_counts(sort=False)
    if not levels:
        named = naming.named_as_code(name)
        if naming.names_a_person(name) or naming.why_not_categories(
            counts.index.tolist(), counts.to_numpy(), len(cells), named
        ):
            return {}
    spellings = defaultdict(list)
    for text in dict.fromkeys([*levels, *counts.sort_values(ascending=False, kind="stable").index]):
        if isinstance(text, str):
            spellings[text.lower()].append(text)
    twins = {word: texts for word, texts in spellings.items() if len(texts) > 1}
    if any(not _is_word(word) or texts[1] in levels for word, texts in twins.items()):
        return {}
    return {text: usual for usual, *others in twins.values() for text in others}


def _is_word(text: str) -> bool:
    letters = sum(map(str.isalpha, text))
    return text in _SHORT_ANSWERS or (letters >= 3 and not _PAIRS.fullmatch(text))
