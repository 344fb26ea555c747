"""Made-up worlds in which an error budget is hard to keep, and the true error can be counted.

Each gives a labelled sample and the future rows.
"""

from collections.abc import Callable
from typing import TypeAlias

import attrs
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import expit

from _pinrun.stats.metrics import Floats
from jevstyle._pure.calibration.sampling import Sample

World: TypeAlias = Callable[[Generator], tuple[Sample, Sample]]

ROWS, FUTURE = 2000, 100_000


def _rows(margins: Floats, labels: object) -> Sample:
    scores, own = np.stack([margins, margins * 0], axis=1), np.arange(len(margins))
    return Sample(scores, None, np.asarray(labels, np.int64), own, own, 1.0)


def _ordinary(generator: Generator, count: int, floor: ArrayLike = 0.0) -> Sample:
    """Wrong on 11% of the rows, mostly the unsure ones; and on a share `floor` however sure."""
    margins = generator.uniform(0, 8, count)
    return _rows(margins, generator.random(count) < np.maximum(expit(-margins / 1.25), floor))


def independent(generator: Generator) -> tuple[Sample, Sample]:
    return _ordinary(generator, ROWS), _ordinary(generator, FUTURE)


def just_over(generator: Generator) -> tuple[Sample, Sample]:
    """The worst case for a search: every threshold is just over a budget of 5%."""
    sample = _rows(generator.uniform(0, 8, ROWS), generator.random(ROWS) < 0.051)
    margins = np.linspace(0, 8, 100).repeat(1000)
    return sample, _rows(margins, np.arange(len(margins)) % 1000 < 51)


def repeats(generator: Generator) -> tuple[Sample, Sample]:
    """30% of all rows are one of ten form letters, and the model is wrong on a third of those."""
    texts = _ordinary(generator, FUTURE)
    texts.labels[:10] = generator.random(10) < 1 / 3

    def drawn(count: int) -> Sample:
        is_letter = generator.random(count) < 0.3
        rows = generator.integers(np.where(is_letter, 10, FUTURE))
        return attrs.evolve(texts.take(rows), groups=np.arange(count))

    return drawn(ROWS), drawn(FUTURE)


def copies(generator: Generator) -> tuple[Sample, Sample]:
    """Each of 600 rows was pasted up to 20 times, and the easy ones most often."""
    texts = _ordinary(generator, 600)
    times = generator.integers(1, np.where(texts.labels == 0, 21, 6))
    pasted = texts.take(np.arange(600).repeat(times))
    return attrs.evolve(pasted, groups=np.arange(times.sum())), _ordinary(generator, FUTURE)


def groups(generator: Generator) -> tuple[Sample, Sample]:
    """Customers have 1 to 20 rows. The model is always wrong on a few, who write the most."""

    def drawn(customers: int) -> Sample:
        sizes = generator.integers(1, 21, customers)
        is_odd = generator.random(customers) < np.where(sizes > 15, 0.03, 0.0)
        rows = _ordinary(generator, int(sizes.sum()), is_odd.repeat(sizes).astype(np.float64))
        return attrs.evolve(rows, groups=np.arange(customers).repeat(sizes))

    return drawn(ROWS), drawn(FUTURE // 2)


def few_groups(generator: Generator) -> tuple[Sample, Sample]:
    """40 customers of 50 rows. The model is always wrong on one customer in 20."""

    def drawn(customers: int) -> Sample:
        rows = _ordinary(
            generator, customers * 50, (generator.random(customers) < 1 / 20).repeat(50) * 1.0
        )
        return attrs.evolve(rows, groups=np.arange(customers).repeat(50))

    return drawn(40), drawn(FUTURE // 10)


def rare_option(generator: Generator) -> tuple[Sample, Sample]:
    """2% of the rows are of option 1, and a quarter of those are answered as option 0."""

    def drawn(count: int) -> Sample:
        is_rare = generator.random(count) < 0.02
        return _rows(generator.normal(np.where(is_rare, -1, 4), 1.5), is_rare)

    return drawn(5 * ROWS), drawn(5 * FUTURE)


def five_questions(generator: Generator) -> list[tuple[Sample, Sample]]:
    """On the fifth, the model is wrong on 8% of the rows, however sure it is."""

    def drawn(count: int) -> Sample:
        return _rows(generator.uniform(0, 8, count), generator.random(count) < 0.08)

    return [*(independent(generator) for _ in range(4)), (drawn(ROWS), drawn(FUTURE))]
