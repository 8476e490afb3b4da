"""Classifying images: the tasks on which FedTune was published."""

from collections.abc import Mapping

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.images import NUM_CLASSES
from fedbeam.ndarrays import Array
from fedbeam.tasks.metrics import MODEL, MetricSums, best_of, class_scores, sum_rows
from fedbeam.tasks.task import Layers, Predict, Task, one_hot


class ImageTask(Task):
    def __init__(self) -> None:
        self.tables: Mapping[str, Array] = {}

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        target = one_hot(rows.columns["label"], NUM_CLASSES)
        return {"image": rows.values.astype(np.float32), "target": target}

    def score(
        self,
        rows: Dataset,
        predict: Predict,
        layers: Layers,
        rng: np.random.Generator,
        with_baselines: bool,
    ) -> dict[str, MetricSums]:
        scores = {MODEL: predict({"image": rows.values.astype(np.float32)})["scores"]}
        if with_baselines:
            scores["chance"] = rng.random((len(rows), NUM_CLASSES))
        labels = rows.columns["label"]
        return {name: sum_rows(class_scores(best_of(scores[name], 3), labels)) for name in scores}

    def score_names(self, with_baselines: bool) -> list[str]:
        return [MODEL, "chance"] if with_baselines else [MODEL]

    def metadata(self, layers: Layers) -> dict[str, str]:
        return {}

    def artifacts(self, layers: Layers) -> dict[str, Array]:
        return {}
