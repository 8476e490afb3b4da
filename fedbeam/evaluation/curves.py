"""Curves of dB lost against measurements for the methods that need no learning.

A method is a family of rules. For each of several budgets, tuning chooses the rule that loses least
within it, and the test rows then score that rule. A few drives would choose by luck, so where
validation rows are few, some training rows join them.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import has_position
from fedbeam.evaluation.lookup import closeness, position_priors
from fedbeam.evaluation.rules import Followed, NewSearch, Rule, Scene, follow
from fedbeam.ndarrays import FloatArray, IntArray
from fedbeam.tasks import searches
from fedbeam.tasks.beams import Trial
from fedbeam.tasks.metrics import Ranked, chosen_share, loss_in_db, sum_rows
from fedbeam.tasks.probes import ProbeTask
from fedbeam.tasks.results import Results, method_scores

_BUDGETS = (0, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# These count rows times beams. They bound the time and the memory, whatever the file's size.
_MAX_TUNED_VALUES, _MAX_SCORED_VALUES = 1 << 17, 1 << 20
_NUM_NEAREST, _CLIMBS, _FALLS_DB = (5, 20, 60), (0, 2, 4), (1.5, 3, 6, 10)


class _Part(NamedTuple):
    """Validation or test rows: their scene, the `scored` ones, and what judges each of those.

    That is the true `power` in the row whose beam is wanted, and a `meter` of that row.
    """

    scene: Scene
    scored: IntArray
    power: FloatArray
    meter: searches.Readings


class _Scores(NamedTuple):
    """The mean measurements and the mean dB lost of each rule."""

    rules: Sequence[Rule]
    spent: FloatArray
    lost_db: FloatArray

    @classmethod
    def of(cls, rules: Sequence[Rule], parts: Sequence[_Part]) -> Self:
        spent, lost_db = [], []
        for scene, scored, power, _ in parts:
            found = follow(rules, scene)
            spent.append(found.measurements.T[scored])
            lost_db.append(loss_in_db(chosen_share(power, found.beam.T[scored])))
        return cls(rules, np.vstack(spent).mean(axis=0), np.vstack(lost_db).mean(axis=0))

    def best(self, budgets: Sequence[float]) -> list[Rule]:
        """Return the rule that loses least within each budget, or the cheapest of several such."""
        order = np.lexsort((self.spent, self.lost_db.round(3)))
        fitting = (order[self.spent[order] <= budget] for budget in budgets)
        return [self.rules[n] for n in sorted({each[0] for each in fitting if len(each)})]


def tuned_curves(
    task: ProbeTask,
    training: Dataset,
    validation: Dataset,
    test: Dataset,
    budget: float,
    rng: np.random.Generator,
) -> Results:
    """Return `curves`, and as `baselines` each one's last point within the model's `budget`.

    They include pointing if the model uses positions, and holding and tracking if it uses time.
    """
    num_beams, uses_time = math.prod(task.grid), task.following(test) is not None
    most_tuned, most_scored = _MAX_TUNED_VALUES // num_beams, _MAX_SCORED_VALUES // num_beams

    def some(rows: Dataset, most: int) -> Dataset:
        whole = np.flatnonzero(~rows.partial())  # A rule may ask for any beam.
        return rows.take((whole if uses_time else rng.permutation(whole))[:most])

    training, validation = some(training, most_scored), some(validation, most_tuned)
    num_joining = min(len(training) // 4, most_tuned - len(validation))
    joining, others = training.take(slice(num_joining)), training.take(slice(num_joining, None))
    tuning = [_part(task, rows, others, rng) for rows in (validation, joining) if len(rows)]
    scoring = _part(task, some(test, most_scored), training, rng)
    if not (len(scoring.scored) and any(len(part.scored) for part in tuning)):
        return {"baselines": {}, "curves": {}, "searches": {}}

    # On the test rows a rule may just exceed the budget that it was tuned for.
    budgets = (*_BUDGETS, 0.9 * budget, budget)
    trees = _Scores.of(list(_trees(task)), tuning)
    chosen = {"tuned_tree": trees.best(budgets)}
    sweep = NewSearch(searches.Tree(task.grid, (num_beams,), None), None)
    fallbacks = [*(rule.search for rule in trees.best((12, 24))), sweep]
    has_priors = all(part.scene.priors for part in (*tuning, scoring))
    for name, rules in _families(task, fallbacks, has_priors, uses_time).items():
        if rules:
            chosen[name] = _Scores.of(rules, tuning).best((*budgets, math.inf))
    curves = {name: _points(task, rules, scoring) for name, rules in chosen.items()}
    within = {
        name: [points[0], *(point for point in points if point["measurements"] <= budget)][-1]
        for name, points in curves.items()
    }
    return {
        "baselines": {
            name: {key: value for key, value in point.items() if key != "setting"}
            for name, point in within.items()
        },
        "curves": curves,
        "searches": {name: point["setting"] for name, point in within.items()},
    }


def _part(task: ProbeTask, rows: Dataset, known: Dataset, rng: np.random.Generator) -> _Part:
    """Measure the rows, and look up what the `known` training rows suggest for them."""
    trial = Trial(rows, {}, rng, task.settings.snr_db)
    meter, position, following = task.meter(trial), task.positions(trial), task.following(rows)
    priors = {}
    if position is not None and has_position(known).any():
        priors = position_priors(task, known, position, _NUM_NEAREST, rng)
    scene = Scene(
        meter,
        beam_db=meter.codebook_db(np.arange(math.prod(task.grid))[None]),
        following=np.full(len(rows), -1) if following is None else following,
        closeness=closeness(task.grid, task.true_power(known)),
        priors=priors,
    )
    scored = np.flatnonzero((targets := task.target_rows(rows)) >= 0)
    wanted = targets[scored]
    return _Part(
        scene, scored, task.true_power(rows)[wanted], searches.Readings(scene.beam_db[wanted])
    )


def _trees(task: ProbeTask) -> Iterator[Rule]:
    trees = {
        tree.effort.setting: NewSearch(tree, 1 if task.wide_beams else None)
        for budget in _BUDGETS
        for tree in searches.trees_within(task.grid, budget, task.wide_beams)
    }
    return (Rule(search, climb=climb) for search, climb in product(trees.values(), _CLIMBS))


def _families(
    task: ProbeTask, fallbacks: Sequence[NewSearch | None], has_priors: bool, uses_time: bool
) -> dict[str, list[Rule]]:
    """Return the rules of each method but the trees. `fallbacks` are the new searches to try."""
    after_falls = [(fallbacks[-1], math.inf), *product(fallbacks, _FALLS_DB)]
    reactions = [
        Rule(search, climb=climb, fall_db=fall_db)
        for (search, fall_db), climb in product(after_falls, _CLIMBS)
    ]
    families = {
        "tuned_random_probes": [
            Rule(NewSearch(probes, num_checked))
            for count, num_checked in product((4, 8, 12, 16, 24), (1, 3, 6))
            for probes in task.random_probes(count)
        ]
    }
    if has_priors:
        families["pointing"] = [Rule(num_nearest=nearest) for nearest in _NUM_NEAREST] + [
            rule._replace(near_position=count, num_nearest=nearest)
            for rule, count, nearest in product(reactions, (1, 2, 3, 4, 6, 8, 12), _NUM_NEAREST)
        ]
    if uses_time:
        periods = (1, 2, 3, 4, 6, 8, 12, 16, 32)
        families["holding"] = [Rule(*each) for each in product(fallbacks, periods)]
        families["tracking"] = [
            rule._replace(period=period, near_last=count)
            for rule, count, period in product(reactions, (1, 2, 3, 5, 7), (math.inf, 20, 6))
        ]
    if has_priors and uses_time:
        middle = _NUM_NEAREST[1]
        families["tracking_and_pointing"] = [
            rule._replace(
                period=math.inf, near_last=around, near_position=count, num_nearest=middle
            )
            for rule, around, count in product(reactions, (1, 2, 3), (1, 2, 3, 5))
        ]
    return families


def _points(task: ProbeTask, rules: Sequence[Rule], part: _Part) -> list[Results]:
    (scene, scored, power, meter), points = part, []
    for rule, *arrays in zip(rules, *follow(rules, scene), strict=True):
        found = Followed(*(array[scored] for array in arrays))
        # The beams heard rank first, and then the others as the position or the choice suggests.
        prior = scene.priors.get(rule.num_nearest)
        places = prior.places[scored] if prior else scene.closeness[found.beam]
        scores = np.maximum(np.where(found.heard, scene.beam_db[scored], -np.inf), -1e4 - places)
        scores[np.arange(len(scored)), found.beam] = np.inf
        ranked = Ranked(scores, found.measurements, found.stages)
        sums = sum_rows(task.row_scores(ranked, meter, power.argmax(axis=1), power))
        effort = searches.Effort(0, 0, broadcast=rule.broadcast)
        points.append(method_scores(sums, effort) | {"setting": str(rule)})
    return sorted(points, key=lambda point: point["measurements"])
