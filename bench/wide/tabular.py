"""Pipelines of scikit-learn, fitted to random data."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np

from bench.wide.export import row
from bench.zoo.model import Model
from bench.zoo.row import Arrays, Row

FEATURES = 32


def table(rows: int, seed: int = 1) -> Arrays:
    return {"X": np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)}


def estimator(name: str, path: str, *, held_out: bool = False, **options: Any) -> Row:
    def write(target: Path) -> None:
        from skl2onnx import to_onnx
        from sklearn.base import is_classifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        module, _, class_name = path.rpartition(".")
        last = getattr(importlib.import_module(f"sklearn.{module}"), class_name)(**options)
        x = table(1000, seed=0)["X"]
        signal = x[:, 0] * x[:, 1] + x[:, 2]
        pipeline = make_pipeline(StandardScaler(), last).fit(
            x, np.digitize(signal, [-0.5, 0.5]) if is_classifier(last) else signal
        )
        settings = {id(last): {"zipmap": False}} if is_classifier(last) else None
        target.write_bytes(to_onnx(pipeline, x[:1], options=settings).SerializeToString())

    return row(Model(f"wide-{name}", write), "500", lambda: table(500), held_out=held_out)


ROWS = [
    estimator("logistic-regression", "linear_model.LogisticRegression"),
    estimator("svc", "svm.SVC"),
    estimator("gradient-boosting", "ensemble.GradientBoostingRegressor"),
    estimator("nearest-neighbours", "neighbors.KNeighborsRegressor"),
    estimator("perceptron", "neural_network.MLPClassifier", hidden_layer_sizes=(256, 128), max_iter=20),
    estimator("svr", "svm.SVR", kernel="poly", held_out=True),
    estimator("extra-trees", "ensemble.ExtraTreesRegressor", max_depth=10, held_out=True),
    estimator("naive-bayes", "naive_bayes.GaussianNB", held_out=True),
]
