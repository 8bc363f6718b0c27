"""Classical machine learning, and text."""

from typing import Any

import numpy as np
import onnx

from bench.operators.case import cases, data, indices, ints, words

FEATURES = 32
TABLE = data(2000, FEATURES)
GRAMS: dict[str, Any] = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 0,
    "ngram_counts": [0, 1000],
    "ngram_indexes": range(1500),
}
VOCABULARY = [f"Word{number}" for number in range(1000)]


def numbers(count: int) -> list[float]:
    return list(np.random.default_rng(count).uniform(-0.2, 0.2, count))


def forest(prefix: str, targets: int, trees: int = 50, depth: int = 6) -> dict[str, Any]:
    """The attributes of full trees, whose node i has the children 2i + 1 and 2i + 2."""
    tree, node = np.divmod(np.arange(trees * (2 ** (depth + 1) - 1)), 2 ** (depth + 1) - 1)
    is_leaf = node >= 2**depth - 1
    return {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": np.random.default_rng(0).integers(0, FEATURES, node.size),
        "nodes_values": numbers(node.size),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        f"{prefix}_treeids": tree[is_leaf],
        f"{prefix}_nodeids": node[is_leaf],
        f"{prefix}_ids": tree[is_leaf] % targets,
        f"{prefix}_weights": numbers(is_leaf.sum()),
    }


def stumps(count: int = 200) -> dict[str, Any]:
    """The attributes of a TreeEnsemble of opset 5."""
    every = np.arange(count)
    return {
        "tree_roots": every,
        "nodes_featureids": every % FEATURES,
        "nodes_splits": onnx.numpy_helper.from_array(np.array(numbers(count), np.float32)),
        "nodes_modes": onnx.numpy_helper.from_array(np.zeros(count, np.uint8)),
        "nodes_truenodeids": 2 * every,
        "nodes_falsenodeids": 2 * every + 1,
        "nodes_trueleafs": [1] * count,
        "nodes_falseleafs": [1] * count,
        "leaf_targetids": [0] * 2 * count,
        "leaf_weights": onnx.numpy_helper.from_array(np.array(numbers(2 * count), np.float32)),
    }


def support_vectors(kernel: str, count: int = 300) -> dict[str, Any]:
    return {"kernel_type": kernel, "kernel_params": [0.1, 1.0, 3.0], "support_vectors": numbers(count * FEATURES)}


CASES = [
    *cases("ml.ArrayFeatureExtractor", "8 columns", TABLE, ints(*range(0, FEATURES, 4))),
    *cases("ml.Binarizer", "table", TABLE),
    *(
        one
        for norm in ("L1", "L2", "MAX")
        for one in cases("ml.Normalizer", norm, data(2000, FEATURES, low=0.1), norm=norm)
    ),
    *cases("ml.Scaler", "table", TABLE, offset=numbers(FEATURES), scale=numbers(FEATURES)),
    *cases("ml.Imputer", "table", TABLE, imputed_value_floats=numbers(FEATURES), replaced_value_float=np.nan),
    *cases("ml.FeatureVectorizer", "two tables", TABLE, TABLE, inputdimensions=[FEATURES] * 2),
    *cases("ml.OneHotEncoder", "numbers", data(2000, 1, low=0), cats_int64s=range(100)),
    *cases("ml.OneHotEncoder", "words", words(200, 1), cats_strings=VOCABULARY),
    *cases("ml.LabelEncoder", "words", words(10000), keys_strings=VOCABULARY, values_int64s=range(1000)),
    *cases("ml.LabelEncoder", "numbers", indices(1000, 10000), keys_int64s=range(1000), values_floats=numbers(1000)),
    *cases("ml.CategoryMapper", "to words", indices(1000, 10000), cats_strings=VOCABULARY, cats_int64s=range(1000)),
    *cases("ml.ZipMap", "10 classes", data(500, 10), classlabels_int64s=range(10)),
    *cases("ml.LinearRegressor", "table", TABLE, coefficients=numbers(FEATURES), intercepts=[0.5]),
    *cases(
        "ml.LinearClassifier",
        "10 classes",
        TABLE,
        outputs=2,
        coefficients=numbers(10 * FEATURES),
        intercepts=numbers(10),
        classlabels_ints=range(10),
        post_transform="SOFTMAX",
    ),
    *(
        one
        for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")
        for one in (
            *cases(
                "ml.SVMRegressor",
                kernel,
                TABLE,
                n_supports=300,
                coefficients=numbers(300),
                rho=[0.1],
                **support_vectors(kernel),
            ),
            *cases(
                "ml.SVMClassifier",
                kernel,
                TABLE,
                outputs=2,
                vectors_per_class=[100] * 3,
                coefficients=numbers(600),
                rho=numbers(3),
                classlabels_ints=range(3),
                **support_vectors(kernel),
            ),
        )
    ),
    *cases("ml.TreeEnsembleRegressor", "50 trees", TABLE, n_targets=1, **forest("target", 1)),
    *cases(
        "ml.TreeEnsembleClassifier", "50 trees", TABLE, outputs=2, classlabels_int64s=range(5), **forest("class", 5)
    ),
    *cases("ml.TreeEnsemble", "200 stumps", TABLE, opset=5, n_targets=1, **stumps()),
    *(
        one
        for label, x, pool in (
            ("words", words(100, 200), {"pool_strings": VOCABULARY * 2}),
            ("numbers", indices(1000, 100, 200), {"pool_int64s": [*range(1000)] * 2}),
        )
        for one in cases(
            "TfIdfVectorizer",
            label,
            x,
            **GRAMS | pool,
        )
    ),
    *cases("StringConcat Equal", "words", words(10000), words(10000)),
    *cases("StringSplit", "sentences", words(500, each=20), outputs=2),
    *cases(
        "StringNormalizer", "words", words(10000), case_change_action="LOWER", stopwords=VOCABULARY[:50], locale="C"
    ),
    *cases("RegexFullMatch", "words", words(10000), pattern=r"\w+7\d"),
    *cases("ms.Tokenizer", "sentences", words(500, each=20), mark=0, mincharnum=1, pad_value="#", tokenexp=r"\w+"),
    *cases("ms.MurmurHash3", "words", words(10000), positive=1),
]
