"""What an evaluation found, as a value, a table and a plot."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import attrs

from _pinrun.checks import StrPath, require_choice
from _pinrun.errors import InputError
from _pinrun.stats.plots import figure
from _pinrun.strict_json import Json
from bio2nl_runtime._pure.model_ids import mix_of
from bio2nl_runtime._tasks.difference import Difference, by_seed, difference
from bio2nl_runtime._tasks.scores import TITLES, Sample, Scores


@attrs.frozen
class MixSummary:
    """The classifiers of one pretraining mix, over its pretraining seeds.

    Classifiers tuned from one language model are not independent, so they are averaged first.

    Attributes:
        seeds: How many pretraining seeds there are.
        mean: `accuracy`, `balanced_accuracy`, `auroc` and `mcc`, averaged over those seeds.
        sd: Their sample standard deviations, or `None` for a single seed.
        fine_tuning_sd: The standard deviations between classifiers that were tuned from one
            language model, pooled. `None` where each language model has one classifier.
    """

    seeds: int
    mean: Mapping[str, float]
    sd: Mapping[str, float] | None
    fine_tuning_sd: Mapping[str, float] | None = None

    def to_dict(self) -> dict[str, Json]:
        """The fields, ready for JSON."""
        return attrs.asdict(self)


@attrs.frozen
class Evaluation:
    """What `evaluate` found. Printed, it is a table.

    Attributes:
        pairs: How many pairs there were.
        confidence: The level of the intervals.
        models: Each model's scores, by id.
        baselines: The scores of `majority class` and, for pairs, `3-mer overlap`.
        mixes: A summary of the models whose ids have the form `MIX-ptN-ftN` or `MIX_seedN`.
        directions: With `validation`, each model's: 1, or -1 if its labels are to be swapped.
        oriented: With `validation`, the whole evaluation again, with those models' labels swapped.
    """

    pairs: int
    confidence: float
    models: Mapping[str, Scores]
    baselines: Mapping[str, Scores]
    mixes: Mapping[str, MixSummary]
    _sample: Sample | None = attrs.field(default=None, repr=False, eq=False, alias="_sample")
    directions: Mapping[str, int] | None = attrs.field(default=None, kw_only=True)
    oriented: "Evaluation | None" = attrs.field(default=None, kw_only=True)

    def __str__(self) -> str:
        rows = self._table()
        if self.oriented and self.directions:
            beside = [row[1] for row in self.oriented._table()]
            beside[0] = "oriented accuracy"
            for place, direction in enumerate(self.directions.values(), 1):
                beside[place] += " swapped" * (direction < 0)
            rows = [[*row[:2], cell, *row[2:]] for row, cell in zip(rows, beside, strict=True)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _table(self) -> list[list[str]]:
        everyone = [*self.models.items(), *self.baselines.items()]
        shown = [metric for metric in TITLES if getattr(everyone[0][1], metric)]
        title = f"{self.pairs:,} pairs, {self.confidence * 100:g}% intervals"
        rows = [[title, *(TITLES[metric] for metric in shown), "TN FP FN TP"]]
        for name, scores in everyone:
            counts = " ".join(f"{cell.value:.0f}" for row in scores.confusion for cell in row)
            rows.append([name, *(str(getattr(scores, metric)) for metric in shown), counts])
        for name, mix in self.mixes.items():
            seeds, spread = f"{mix.seeds} seed{'s' * (mix.seeds > 1)}", mix.sd or mix.fine_tuning_sd
            if spread and not mix.sd:
                seeds = f"{sum(mix_of(model) == name for model in self.models)} fine-tuning seeds"
            cells = [
                f"{mix.mean[metric]:.3f}" + (f" (SD {spread[metric]:.3f})" if spread else "")
                for metric in shown
            ]
            rows.append([f"{name}, {seeds}", *cells, ""])
            if mix.sd and mix.fine_tuning_sd:
                cells = [f"      (SD {mix.fine_tuning_sd[metric]:.3f})" for metric in shown]
                rows.append(["  over fine-tuning seeds", *cells, ""])
        return rows

    def difference(
        self,
        first: str,
        second: str,
        *,
        metric: Literal["accuracy", "balanced_accuracy", "auroc", "mcc"] = "auroc",
    ) -> Difference:
        """By how much `first` beats `second`. Each is a mix, a model or a baseline.

        The interval allows for the pretraining seeds that both mixes have, or if there is only one,
        for their fine-tuning seeds.

        Examples:
            >>> from bio2nl_runtime import Study, evaluate
            >>> study = Study.from_pretrained("demo-*-pt0-ft0")
            >>> pairs = study.catalog.parent / "held_out.csv"
            >>> report = evaluate(pairs, study.margins(pairs))
            >>> report.difference("demo-EP", "demo-EE").low > 0
            True
        """
        if self._sample is None:
            raise InputError(
                "this evaluation was pickled by a release that did not keep its margins; "
                "evaluate them again"
            )
        chosen = require_choice("metric", metric, TITLES)
        return difference(self._sample, first, second, chosen, self.confidence)

    def to_dict(self) -> dict[str, Json]:
        """All of it, ready for JSON."""
        extra: dict[str, Json] = {}
        if self.oriented and self.directions:
            extra = {"directions": dict(self.directions), "oriented": self.oriented.to_dict()}
        return {
            "format": "bio2nl-evaluation",
            "version": 1,
            "pairs": self.pairs,
            "confidence": self.confidence,
            "models": {name: scores.to_dict() for name, scores in self.models.items()},
            "baselines": {name: scores.to_dict() for name, scores in self.baselines.items()},
            "mixes": {name: mix.to_dict() for name, mix in self.mixes.items()},
            **extra,
        }

    def plot(self, path: StrPath) -> None:
        """Draw the ROC curves, a colour for each mix, to a PNG, SVG or PDF (`plot` extra)."""
        groups = defaultdict[str, list[Scores]](list)
        for name, scores in self.models.items():
            groups[mix_of(name)].append(scores)
        with figure(path) as (panel,):
            for colour, (name, members) in enumerate(groups.items()):
                auroc = (
                    self.mixes[name].mean["auroc"] if name in self.mixes else members[0].auroc.value
                )
                lines = [panel.plot(*one._roc, color=f"C{colour}", lw=1.2)[0] for one in members]
                lines[0].set_label(f"{name}: {auroc:.3f}")
            for (name, scores), style in zip(self.baselines.items(), ("k:", "k--"), strict=False):
                panel.plot(*scores._roc, style, lw=1.2, label=f"{name}: {scores.auroc.value:.3f}")
            panel.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
            panel.set_title(f"ROC on {self.pairs:,} pairs")
            panel.legend(title="AUROC", loc="lower right", frameon=False)


def summarize(models: Mapping[str, Scores]) -> dict[str, MixSummary]:
    return {
        mix: _over_seeds([[models[name] for name in tuned] for tuned in seeds.values()])
        for mix, seeds in by_seed(models).items()
    }


def _over_seeds(seeds: list[list[Scores]]) -> MixSummary:
    mean, sd, within = (dict[str, float]() for _ in range(3))
    for metric in TITLES:
        values = [[getattr(one, metric).value for one in tuned] for tuned in seeds]
        means = list(map(statistics.fmean, values))
        mean[metric] = statistics.fmean(means)
        if len(means) > 1:
            sd[metric] = statistics.stdev(means)
        if repeated := [tuned for tuned in values if len(tuned) > 1]:
            variances, degrees = map(statistics.variance, repeated), [len(t) - 1 for t in repeated]
            within[metric] = statistics.fmean(variances, degrees) ** 0.5
    return MixSummary(len(seeds), mean, sd or None, within or None)
