"""scikit-learn, XGBoost and LightGBM exports give what they give on ONNX Runtime."""

import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
import xgboost
from onnx import TensorProto, helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, impute, linear_model, pipeline, preprocessing, svm, tree

import whimbrel
from graphs import assert_close, assert_matches_ort, model, node, normal, run, run_op, run_ort, single

X = normal(150, 6)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2]
TARGETS = {
    "two": (SIGNAL > 0).astype(np.int64),
    "three": np.digitize(SIGNAL, [-0.5, 0.5]),
    "words": np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [-0.5, 0.5])],
    "real": SIGNAL,
}
FRESH = normal(37, 6, seed=1)
pytestmark = pytest.mark.filterwarnings("ignore")


def check(proto, x):
    feeds = {proto.graph.input[0].name: x}
    for actual, expected in zip(run(proto, feeds), run_ort(proto, feeds), strict=True):
        if isinstance(expected, list):
            assert [sorted(row) for row in actual] == [sorted(row) for row in expected]
            actual, expected = (
                np.array([[row[k] for k in sorted(row)] for row in rows]) for rows in (actual, expected)
            )
        assert_close(actual, expected, 2e-5)


@pytest.mark.parametrize("target", ["two", "three", "words"])
@pytest.mark.parametrize(
    "classifier",
    [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(11, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
        linear_model.LogisticRegression(),
        svm.LinearSVC(random_state=0),
        svm.SVC(),
        svm.SVC(kernel="poly", probability=True, random_state=0),
    ],
    ids=repr,
)
def test_a_scikit_learn_classifier(classifier, target):
    check(skl2onnx.to_onnx(classifier.fit(X, TARGETS[target]), X), FRESH)


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.ExtraTreesRegressor(9, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=9, random_state=0),
        linear_model.Ridge(),
        svm.SVR(kernel="sigmoid"),
        svm.OneClassSVM(),
        pipeline.make_pipeline(
            preprocessing.StandardScaler(), preprocessing.Normalizer("l1"), preprocessing.Binarizer()
        ),
        preprocessing.Normalizer("max"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("rows", [1, 37])
def test_a_scikit_learn_regressor_or_transformer(estimator, rows):
    check(skl2onnx.to_onnx(estimator.fit(X, SIGNAL), X, target_opset={"": 17, "ai.onnx.ml": 3}), FRESH[:rows])


def with_gaps(x):
    return np.where(normal(*x.shape, seed=2) > 1, np.float32("nan"), x)


def test_missing_values_are_imputed():
    check(skl2onnx.to_onnx(impute.SimpleImputer().fit(with_gaps(X)), X), with_gaps(FRESH))


@pytest.mark.parametrize(
    "encoder", [preprocessing.OneHotEncoder(handle_unknown="ignore"), preprocessing.OrdinalEncoder()]
)
@pytest.mark.parametrize("target", ["three", "words"])
def test_categories_are_encoded(encoder, target):
    x = np.stack([TARGETS[target]] * 2, 1)
    check(skl2onnx.to_onnx(encoder.fit(x), x), x)


@pytest.mark.parametrize("target", ["two", "three", "real"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_with_missing_values(library, target):
    kind = "Regressor" if target == "real" else "Classifier"
    if library == "xgboost":
        booster = getattr(xgboost, f"XGB{kind}")(n_estimators=7, n_jobs=1)
    else:
        booster = getattr(lightgbm, f"LGBM{kind}")(n_estimators=7, n_jobs=1, verbose=-1)
    booster.fit(with_gaps(X), TARGETS[target])
    convert = getattr(onnxmltools, f"convert_{library}")
    check(convert(booster, initial_types=[("x", FloatTensorType([None, 6]))]), with_gaps(FRESH))


def stump(**changes):
    return {
        "nodes_treeids": [0, 0, 0, 1],
        "nodes_nodeids": [0, 1, 2, 0],
        "nodes_featureids": [1, 0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF", "LEAF"],
        "nodes_values": [0.5, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0, 0],
        "nodes_falsenodeids": [2, 0, 0, 0],
        "target_treeids": [0, 0, 1],
        "target_nodeids": [1, 2, 0],
        "target_ids": [0, 1, 0],
        "target_weights": [0.2, 0.7, 0.4],
        "n_targets": 2,
    } | changes


AROUND = np.float32([[0, 0.4], [0, 0.5], [0, 0.6], [0, np.nan]])


@pytest.mark.parametrize(
    "changes",
    [{"nodes_modes": [f"BRANCH_{mode}", "LEAF", "LEAF", "LEAF"]} for mode in ("LT", "GTE", "GT", "EQ", "NEQ")]
    + [{"aggregate_function": name} for name in ("AVERAGE", "MIN", "MAX")]
    + [{"post_transform": name} for name in ("SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")]
    + [
        {"post_transform": "PROBIT", "base_values": [0.1, 0.1], "target_ids": [0, 0, 1]},
        {"nodes_missing_value_tracks_true": [1, 0, 0, 0]},
    ],
    ids=str,
)
def test_every_mode_of_a_tree(changes):
    assert_matches_ort(*single("ai.onnx.ml.TreeEnsembleRegressor", AROUND, **stump(**changes)), 1e-4)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0, 0]}, whimbrel.InvalidModel, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0, 0]}, whimbrel.InvalidModel, "no node 9"),
        ({"target_ids": [0, 2, 0]}, whimbrel.InvalidModel, "target 2"),
        ({"nodes_values": [0.5]}, whimbrel.InvalidModel, "nodes_values"),
        ({"nodes_featureids": [2, 0, 0, 0]}, whimbrel.InvalidArgument, "3 features"),
    ],
)
def test_a_broken_tree_is_refused(changes, error, words):
    with pytest.raises(error, match=f"subject.*{words}"):
        run_op("ai.onnx.ml.TreeEnsembleRegressor", AROUND, **stump(**changes))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("DictVectorizer", {"int64_vocabulary": [4, 9, 1]}),
        ("CastMap", {}),
        ("CastMap", {"map_form": "SPARSE", "max_map": 6, "cast_to": "TO_INT64"}),
    ],
)
def test_a_map_becomes_a_row(op, attributes):
    declared = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    proto = model([node(f"ai.onnx.ml.{op}", "x", "y", **attributes)], {"x": declared}, "y")
    assert_matches_ort(proto, {"x": {4: 2.5, 1: -3.0}})


@pytest.mark.parametrize("x", [np.array(["b", "?"], object), np.int64([7, 0])])
def test_categories_map_both_ways(x):
    assert_matches_ort(*single("ai.onnx.ml.CategoryMapper", x, cats_strings=["a", "b"], cats_int64s=[7, 8]))


def test_features_are_joined_at_their_stated_widths():
    assert_matches_ort(*single("ai.onnx.ml.FeatureVectorizer", normal(2, 3), normal(2, 1), inputdimensions=[2, 3]))


def test_case_changes_beyond_ascii():
    words = np.array(["Ärger", "ÉTÉ", "да"], object)
    assert run_op("StringNormalizer", words, case_change_action="UPPER", stopwords=["été"]).tolist() == ["ÄRGER", "ДА"]


def test_a_bad_regular_expression_is_refused():
    with pytest.raises(whimbrel.InvalidModel, match=r"subject.*pattern"):
        run_op("RegexFullMatch", np.array(["a"], object), pattern="(")
