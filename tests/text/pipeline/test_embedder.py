"""Embedders and rerankers in process."""

import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import whimbrel
from commands import output_of
from graphs import normal
from small_models import BUILD, ROOT, lookup, parse
from text import folders
from text.folders import TEXTS, WIDTH, assert_near, embedder_files, means, modules, run_alone, unit, write

POOLED = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / np.sqrt(len(states)),
    "weightedmean": lambda states: np.average(states, 0, np.arange(len(states)) + 1),
    "lasttoken": lambda states: states[-1],
}


@pytest.fixture
def load(tmp_path):
    def with_changes(changes=None, without=(), **options):
        files = {name: content for name, content in embedder_files().items() if name not in without}
        shutil.rmtree(tmp_path / "model", ignore_errors=True)
        return whimbrel.Embedder(write(tmp_path / "model", files | (changes or {})), **options)

    return with_changes


def test_texts_of_any_lengths_get_what_each_gets_alone(load):
    embedder = load()
    assert (embedder.dimensions, embedder.max_length, embedder.prompts) == (WIDTH, 40, {"query": "query: "})
    assert_near(embedder.embed([*TEXTS, ""]), unit(means([*TEXTS, ""])))
    assert_near(embedder.embed(TEXTS[1]), unit(means(TEXTS[1:2]))[0])
    assert embedder.embed([]).shape == (0, WIDTH)


def test_a_call_chooses_its_prompt_size_norm_and_truncation(load):
    embedder = load()
    assert_near(embedder.embed(TEXTS, prompt_name="query"), unit(means([f"query: {text}" for text in TEXTS])))
    assert_near(embedder.embed(TEXTS, normalize=False), means(TEXTS))
    assert_near(embedder.embed(TEXTS, dimensions=5), unit(means(TEXTS)[:, :5]))
    assert_near(embedder.embed(TEXTS, truncation="left"), unit(means(TEXTS, side="left")))


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (TEXTS, {"truncation": "refuse"}, "input 5: it has 92 tokens, but the limit is 40"),
        (TEXTS, {"prompt_name": "passage"}, r"no prompt 'passage'; it has \[query\]"),
        (TEXTS, {"dimensions": 17}, "dimensions is 17, but the model has 16"),
        (["a", "b\udc80"], {}, "input 1: the text is not UTF-8"),
        (["a", None], {}, "item 1 of the texts is NoneType"),
    ],
)
def test_a_bad_call_is_explained_and_harms_nothing(load, texts, options, cause):
    embedder = load()
    with pytest.raises(whimbrel.InvalidArgument, match=cause):
        embedder.embed(texts, **options)
    assert_near(embedder.embed(TEXTS[:1]), unit(means(TEXTS[:1])))


def test_calls_of_every_size_at_once_get_their_own_rows(load):
    embedder, expected = load(), unit(means(TEXTS))
    picks = [np.random.default_rng(seed).integers(len(TEXTS), size=3 ** (seed % 7)) for seed in range(42)]
    with ThreadPoolExecutor(16) as callers:
        results = list(callers.map(lambda pick: embedder.embed([TEXTS[index] for index in pick]), picks))
    for pick, rows in zip(picks, results, strict=True):
        assert_near(rows, expected[pick])


def test_a_pickle_loads_the_folder_again_with_the_same_choices(load):
    assert_near(pickle.loads(pickle.dumps(load(max_length=7))).embed(TEXTS), unit(means(TEXTS, 7)))


def test_a_call_can_be_ended(load):
    embedder, stopped = load(), whimbrel.RunOptions()
    stopped.terminate = True
    for options in (stopped, whimbrel.RunOptions(deadline=time.monotonic() - 1)):
        for count in (1, 100):
            with pytest.raises(whimbrel.Cancelled):
                embedder.embed(TEXTS * count, run_options=options)


@pytest.mark.parametrize("modes", [*([mode] for mode in POOLED), ["max", "cls"]], ids="+".join)
def test_each_way_to_pool(load, modes):
    states = [run_alone(folders.encoder(), text, max_length=40) for text in TEXTS]
    expected = [np.concatenate([POOLED[mode](one) for mode in modes]) for one in states]
    assert_near(load({"1_Pooling/config.json": {"pooling_mode": modes}}).embed(TEXTS, normalize=False), expected)


def test_a_default_prompt_is_used_and_may_be_left_out_of_the_pooling(load):
    changes = {
        "config_sentence_transformers.json": {"prompts": {"query": "q: "}, "default_prompt_name": "query"},
        "1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False},
    }
    assert_near(load(changes).embed("a b"), unit(run_alone(folders.encoder(), "q: a b")[3:].mean(0)))


def test_dense_layers_follow_the_pooling(load):
    first, bias, second = normal(8, WIDTH), normal(8, seed=1), normal(3, 8).astype(np.float16)
    changes = {
        "modules.json": modules("Pooling", "Dense", "Normalize", "Dense"),
        "2_Dense/config.json": {"in_features": WIDTH, "out_features": 8, "activation_function": "torch.nn.Tanh"},
        "2_Dense/model.safetensors": {"linear.weight": first, "linear.bias": bias},
        "4_Dense/config.json": {"in_features": 8, "out_features": 3, "bias": False, "activation_function": "Identity"},
        "4_Dense/model.safetensors": {"linear.weight": second},
    }
    assert_near(load(changes).embed(TEXTS), unit(np.tanh(means(TEXTS) @ first.T + bias)) @ second.T)


def test_the_length_limit_and_the_case_come_from_the_folder_or_the_caller(load):
    assert load(without=["sentence_bert_config.json"]).max_length == folders.POSITIONS
    assert_near(load(max_length=7).embed(TEXTS), unit(means(TEXTS, 7)))
    assert_near(
        load({"sentence_bert_config.json": {"do_lower_case": True}}).embed(["A Bird É"]), unit(means(["a bird é"]))
    )
    with pytest.raises(whimbrel.InvalidArgument, match="max_length is 49"):
        load(max_length=49)


def test_a_folder_that_names_no_pooling_gets_the_mean_and_a_warning(load):
    with pytest.warns(UserWarning, match="does not say how to pool"):
        assert_near(load(without=["modules.json"]).embed(TEXTS), means(TEXTS))
    assert_near(load(without=["modules.json"], pooling="cls").embed("a"), run_alone(folders.encoder(), "a")[0])


def test_a_graph_that_pools_by_itself_is_taken_at_its_word(load):
    model = folders.classifier(5, "sentence_embedding")
    embedder = load({"onnx/model.onnx": model}, without=["modules.json"])
    assert_near(embedder.embed(TEXTS), [run_alone(model, text, max_length=40) for text in TEXTS])


def test_a_model_without_a_mask_is_never_padded_and_one_of_a_fixed_length_always(load):
    table = normal(len(folders.WORDS), 4)
    graph = """m (int32[batch, length] input_ids) => (float[batch, length, 4] y) {
        x = Gather(table, input_ids) all = ReduceSum(x, second) y = Add(x, all) }"""
    rows = [table[folders.tokenizer().encode(text).ids] for text in TEXTS[:4]]
    embedder = load({"onnx/model.onnx": parse(graph, table=table, second=np.array([1]))})
    assert_near(embedder.embed(TEXTS[:4]), unit(np.array([x.mean(0) + x.sum(0) for x in rows])))

    fixed = folders.encoder()
    for each in fixed.graph.input:
        each.type.tensor_type.shape.dim[0].dim_value, each.type.tensor_type.shape.dim[1].dim_value = 1, 20
    assert_near(load({"onnx/model.onnx": fixed}).embed(TEXTS), unit(means(TEXTS, 20)))


def test_one_of_several_onnx_files_is_chosen_by_name(load):
    variants = {
        "onnx/model_a.onnx": folders.encoder(),
        "onnx/model_b.onnx": folders.classifier(3, "sentence_embedding"),
    }
    assert load(variants).dimensions == WIDTH
    assert load(variants, onnx_file="model_b.onnx").dimensions == 3
    with pytest.raises(whimbrel.InvalidModel, match=r"choose one of onnx/model_a\.onnx, onnx/model_b\.onnx with"):
        load(variants, without=["onnx/model.onnx"])


@pytest.mark.parametrize(
    ("changes", "without", "cause"),
    [
        ({}, ["onnx/model.onnx"], "no ONNX file; export one with `optimum-cli"),
        ({}, ["tokenizer.json"], "no tokenizer.json; write one with transformers"),
        ({}, ["1_Pooling/config.json"], "1_Pooling/config.json: it cannot be read"),
        (
            {"modules.json": modules("Pooling", "LSTM")},
            [],
            r"module 2, sentence_transformers\.models\.LSTM, is not supported",
        ),
        (
            {"modules.json": [*modules(), {"path": "../x", "type": "sentence_transformers.Pooling"}]},
            [],
            "leads outside",
        ),
        ({"config.json": b"{"}, [], "config.json: it is not valid JSON"),
        ({"onnx/model.onnx": lookup()}, [], "no input 'input_ids'"),
        ({"onnx/model.onnx": folders.classifier()}, ["modules.json"], "load it as a reranker"),
        (
            {
                "modules.json": modules("Pooling", "Dense"),
                "2_Dense/config.json": {"in_features": 16, "out_features": 2},
            },
            [],
            "pytorch_model.bin cannot be read",
        ),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused_with_the_cause(load, changes, without, cause):
    with pytest.raises(whimbrel.InvalidModel, match=cause):
        load(changes, without)


def test_a_reranker_scores_pairs_as_its_folder_says(tmp_path):
    files = folders.classifier_files("score")
    expected = folders.logits("a bill", [*TEXTS, ""])
    reranker = whimbrel.Reranker(write(tmp_path, files))
    assert_near(reranker.score("a bill", [*TEXTS, ""]), folders.sigmoid(expected))
    assert_near(reranker.score("a bill", [*TEXTS, ""], sigmoid=False), expected)
    files["config.json"]["sbert_ce_default_activation_function"] = "torch.nn.modules.linear.Identity"
    assert_near(whimbrel.Reranker(write(tmp_path, files)).score("a bill", [*TEXTS, ""]), expected)
    with pytest.raises(whimbrel.InvalidModel, match="gives 2 scores"):
        whimbrel.Reranker(write(tmp_path, folders.classifier_files("no", "yes")))


def test_the_examples_in_c_and_cxx_build_on_the_installed_library(prefix, tmp_path):
    output_of(
        "cmake", "-S", ROOT / "examples/text", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", "-GNinja"
    )
    output_of("cmake", "--build", tmp_path / "build")
    embedder, reranker = write(tmp_path / "e", embedder_files()), write(tmp_path / "r", folders.classifier_files("s"))
    vectors = unit(means(TEXTS[:3]))
    expected = np.stack([vectors[1:] @ vectors[0], folders.sigmoid(folders.logits(TEXTS[0], TEXTS[1:3]))], 1)
    for program in ("search", "search_in_c"):
        lines = output_of(tmp_path / "build" / program, embedder, reranker, *TEXTS[:3]).splitlines()
        assert_near([[float(word) for word in line.split()[:2]] for line in lines], expected)


def test_the_engines_own_library_needs_none_of_this():
    needed = output_of("ldd", BUILD / "src/libwhimbrel.so")
    assert [name for name in ("libc.so", "pcre2", "utf8proc", "whimbrel_text") if name in needed] == ["libc.so"]
