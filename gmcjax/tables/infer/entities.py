"""Which columns name entities, such as the patients of a panel, and which name true categories.

An entity owns several rows, and what the model learns of one must not be shared. The evidence is
in the table's structure: columns that never vary within a group, an index such as the visit that
never repeats within one, and groups too small to be a class of anything.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Codes = Int[np.ndarray, " row"]  # -1 where unknown.

Pairs = Int[np.ndarray, "2 pair"]  # Of rows.

FEWEST_GROUPS, FEW_GROUPS = 4, 13
MOST_DISTINCT = 0.8  # Of the rows: a key must repeat.
PAIRS_PER_GROUP, MOST_PAIRS = 16, 8000
EXPECTED = 10  # Events that chance must give before their absence counts.
TYPOS = 0.1  # Of those events, the share that "never" allows.
MOSTLY = 0.5  # The intraclass correlation above which a column is a trait of the group.
NEARLY = 0.9  # Above this one it is all but fixed, as a height is that is measured again.
ROUGH = 0.7  # Neighbouring keys must differ this much, as a share of how any two do.
SMALL_GROUP = 5  # Rows; twice as many if the group has a trait.
LARGE_GROUP = 30
FEWEST_SHARING = 3  # Entities to a level, under which the level points to them.
COMPOSITE_KEYS = 3


class Variable(NamedTuple):
    """A column, as the search sees it. The codes of an ordered one follow its order."""

    codes: Codes
    ordered: bool
    serial: bool = False  # Numbers that would be mere labels if each belonged to one entity.
    identifier: bool = False  # Left out of the model as such.
    grouping: bool = False
    indexed: bool = False  # Known to have an index, which the rows at hand do not show.

    @property
    def levels(self) -> int:
        return int(self.codes.max(initial=-1)) + 1


class Entity(NamedTuple):
    """One kind of entity. Columns count as the variables do."""

    key: tuple[int, ...]  # One column, or two that only together tell the entities apart.
    labelled: bool  # Whether the key is a mere label, and no measurement.
    number: float  # The effective number, which allows for unequal sizes.
    size: float  # Rows for each.
    fixed: list[int]  # The columns that never vary within one.
    traits: list[int]  # The ordered columns that vary mostly between them.
    personal: list[int]  # The columns whose levels each belong to an entity or two.
    pairs: Pairs  # Of rows of the same entity.
    once: list[int]  # The columns that are filled in once for each.
    time: int | None  # An ordered column that never repeats within one.


def find_entities(
    variables: Sequence[Variable], stated: Sequence[int] | None = None, slack: float = TYPOS
) -> list[Entity]:
    """Return the entities, the most numerous first. `slack` is what "never varies" allows."""
    found: list[Entity] = []
    rng = np.random.default_rng(0)
    table = _Table(variables, [_ranks(v.codes) for v in variables], slack, rng)

    def consider(key: tuple[int, ...]) -> None:
        if any(key[0] in entity.personal for entity in found):
            return
        if entity := table.entity(key, stated is not None):
            found.append(entity)

    def labels_first(j: int) -> tuple[bool, int]:
        return variables[j].ordered and not variables[j].serial, -variables[j].levels

    for j in sorted(range(len(variables)) if stated is None else stated, key=labels_first):
        consider((j,))
    if not found and stated is None:
        for pair in table.coinciding():
            if not found:
                consider(pair)
    return sorted(found, key=lambda entity: -entity.number)


class _Table(NamedTuple):
    variables: Sequence[Variable]
    ranks: Sequence[Float[np.ndarray, " level"]]
    slack: float
    rng: np.random.Generator

    def entity(self, key: tuple[int, ...], stated: bool) -> Entity | None:
        own = self.variables[key[0]]
        codes = own.codes if len(key) == 1 else _combined(*(self.variables[j].codes for j in key))
        sizes = np.bincount(codes[codes >= 0])
        if not len(sizes) or not (stated or _can_be_key(sizes)):
            return None
        pairs, size = _pairs_within(codes, self.rng), sizes.mean()
        differences = [self.differences(j, pairs) for j in range(len(self.variables))]
        fixed = [j for j, (unequal, _) in enumerate(differences) if unequal <= self.slack]
        traits = [j for j, (_, apart) in enumerate(differences) if apart < 1 - MOSTLY]
        number = sizes.sum() ** 2 / (sizes.astype(float) ** 2).sum()
        # Counts lie as densely as serial numbers do, but some are far commoner than others.
        is_label = len(key) == 1 and (not own.ordered or (own.serial and 2 * number > len(sizes)))
        # A measurement is no category, so less marks it as the key of whoever shares it.
        least = MOSTLY if own.grouping and not is_label else NEARLY
        steady = [j for j in traits if differences[j][1] < 1 - least]
        # What follows a number smoothly is a function of it, as a band of age is.
        telling = {
            j
            for j in {*fixed, *traits}.difference(key)
            if not self.is_indicator(j, codes) and (not own.ordered or self.is_rough(j, codes))
        }
        attributes = [self.variables[j] for j in telling.intersection(fixed)]
        fine = sum(v.ordered and not v.serial and 2 * v.levels > len(sizes) + 1 for v in attributes)
        # A category may well have one other coding or class, as a town has a region.
        classed = any(v.serial or (not v.ordered and v.levels > 2) for v in attributes)
        signs = fine + (len(telling.intersection(steady).difference(fixed)) > 1)
        signs += own.identifier and bool(telling)
        indexes = []
        if telling or not own.ordered:
            indexes = [j for j in range(len(differences)) if self.is_index(j, codes)]
            signs += own.indexed or bool(indexes)
        evidence = 2 * signs + (len(attributes) > fine + classed)
        small = own.grouping and not own.ordered and size < SMALL_GROUP * (1 + bool(telling))
        if not stated and evidence + 2 * small < _evidence_needed(len(sizes), size, is_label, key):
            return None
        once = [j for j in range(len(differences)) if self.is_recorded_once(j, codes)]
        personal = [j for j in range(len(self.variables)) if j in key or self.points_to(j, codes)]
        times = (j for j in indexes if self.variables[j].ordered)
        time, fixed = (
            min(times, key=lambda j: self.variables[j].levels, default=None),
            sorted({*fixed, *key}),
        )
        return Entity(key, bool(is_label), number, size, fixed, traits, personal, pairs, once, time)

    def differences(self, j: int, pairs: Pairs) -> tuple[float, float]:
        """Return how often, and how far, the rows of a pair differ, as shares of any two rows'."""
        both = self.variables[j].codes[pairs]
        first, second = both[:, (both >= 0).all(0)]
        stranger = self.rng.permutation(second)
        if (by_chance := (first != stranger).sum()) < EXPECTED:
            return 1.0, 1.0
        unequal, rank = (first != second).sum() / by_chance, self.ranks[j]
        if not self.variables[j].ordered:
            return unequal, 1.0
        near, far = (((rank[first] - rank[other]) ** 2).sum() for other in (second, stranger))
        # Simulated rows blur a fixed measurement, which the wider slack stands for.
        return min(unequal, near / far * 10 if self.slack > TYPOS else 1), near / far

    def is_rough(self, j: int, key: Codes) -> bool:
        """Tell whether column j jumps about between neighbouring values of the key."""
        codes = self.variables[j].codes
        both = (codes >= 0) & (key >= 0)
        count = np.bincount(key[both])
        means = np.bincount(key[both], self.ranks[j][codes[both]])[count > 0] / count[count > 0]
        ordered = np.sort(means)
        any_two = 2 * ordered @ np.linspace(-1, 1, len(means)) / len(means)
        return len(means) > 1 and np.abs(np.diff(means)).mean() > ROUGH * any_two

    def is_indicator(self, j: int, key: Codes) -> bool:
        """Tell whether column j only marks one of the key's groups."""
        own = self.variables[j]
        holders = (np.unique(key[(own.codes == level) & (key >= 0)]) for level in (0, 1))
        return own.levels == 2 and min(map(len, holders)) == 1

    def is_recorded_once(self, j: int, key: Codes) -> bool:
        """Tell whether column j is filled in once for each group, as at a first visit."""
        counts = np.bincount(key[(self.variables[j].codes >= 0) & (key >= 0)], minlength=1)
        return bool(counts.max() == 1 and 2 * counts.sum() > key.max())

    def is_index(self, j: int, key: Codes) -> bool:
        """Tell whether column j never repeats within a group, as visits do not."""
        codes = self.variables[j].codes
        both = (codes >= 0) & (key >= 0)
        # Of two crossed sets of labels, the entities are the more numerous.
        if not (
            both.any() and (self.variables[j].ordered or self.variables[j].levels <= key.max())
        ):
            return False
        within, alike = (_equal_pairs(np.bincount(x[both])) for x in (key, codes))
        by_chance = 2 * within * alike / float(both.sum()) ** 2
        # Most columns have too few values to pass, which is quicker to see.
        if by_chance < EXPECTED or both.sum() > 2 * self.variables[j].levels * (key.max() + 1):
            return False
        repeats = _equal_pairs(np.bincount(_combined(key[both], codes[both])))
        return repeats <= TYPOS * by_chance

    def points_to(self, j: int, key: Codes) -> bool:
        """Tell whether two rows with the same level of column j often have the same key."""
        if self.variables[j].levels <= 2:
            return False
        both = key[_pairs_within(self.variables[j].codes, self.rng)]
        first, second = both[:, (both >= 0).all(0)]
        return len(first) >= EXPECTED and (first == second).mean() * FEWEST_SHARING > 1

    def coinciding(self) -> Iterator[tuple[int, int]]:
        """Yield the pairs of fine measurements in which a tie in one best predicts the other's."""
        fine = {
            j: _pairs_within(v.codes, self.rng)
            for j, v in enumerate(self.variables)
            if v.ordered and FEW_GROUPS <= v.levels <= MOST_DISTINCT * (v.codes >= 0).sum()
        }
        unequal = {(a, b): self.differences(b, fine[a])[0] for a, b in combinations(fine, 2)}
        best = sorted(unequal, key=unequal.__getitem__)[:COMPOSITE_KEYS]
        return (pair for pair in best if unequal[pair] < 1 - TYPOS)


def _evidence_needed(groups: int, size: float, is_label: bool, key: tuple[int, ...]) -> int:
    """A sign counts 2, and coarse fixed columns together 1.

    A few groups, or large ones, are usually the arms, sites or classes of a study.
    """
    if len(key) > 1 or groups < 8 or (groups <= FEW_GROUPS and not is_label):
        return 5 if groups == FEWEST_GROUPS else 3
    return 2 if groups <= FEW_GROUPS or size >= LARGE_GROUP else 1


def _can_be_key(sizes: Int[np.ndarray, " group"]) -> bool:
    return FEWEST_GROUPS <= len(sizes) <= MOST_DISTINCT * sizes.sum()


def _pairs_within(key: Codes, rng: np.random.Generator) -> Pairs:
    """Return random pairs of rows with the same key. No large group outweighs the rest."""
    sizes = np.bincount(key[key >= 0], minlength=1)
    wanted = np.minimum(sizes - 1, PAIRS_PER_GROUP).clip(0)
    used: Bool[np.ndarray, " group"] = rng.random(len(sizes)) * wanted.sum() <= MOST_PAIRS
    rows = rng.permutation(np.flatnonzero(np.append(used, False)[key]))
    rows = rows[np.argsort(key[rows], kind="stable")]
    place = np.arange(len(rows)) - np.searchsorted(key[rows], key[rows])
    later = np.flatnonzero((place > 0) & (place <= PAIRS_PER_GROUP))
    return np.stack([rows[later - 1], rows[later]])


def _combined(a: Codes, b: Codes) -> Codes:
    codes, both = np.full(len(a), -1), (a >= 0) & (b >= 0)
    codes[both] = np.unique((a * (b.max(initial=0) + 1) + b)[both], return_inverse=True)[1]
    return codes


def _equal_pairs(sizes: Int[np.ndarray, " group"]) -> float:
    return float(sizes @ (sizes - 1.0)) / 2


def _ranks(codes: Codes) -> Float[np.ndarray, " level"]:
    counts = np.bincount(codes[codes >= 0])
    return (counts.cumsum() - counts / 2) / counts.sum().clip(1)
