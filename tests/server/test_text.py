"""The text routes, on the real server."""

import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from server.harness import Server, adder, body, failure_to_start, finish, put, spinner, until
from text import folders
from text.folders import TEXTS, assert_near, classifier_files, embedder_files, logits, means, sigmoid, unit, write

QUERY = "a bill"
RANKING = np.argsort(-logits(QUERY, TEXTS)).tolist()
RELEVANCE = sigmoid(logits(QUERY, TEXTS))[RANKING]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    write(folder / "e", embedder_files())
    write(folder / "r/3", classifier_files("score"))
    write(folder / "c", classifier_files("no", "maybe", "yes"))
    write(folder / "add/1", {"model.onnx": adder(1), "tokenizer.json": b"not for us"})
    write(folder / "only a tokenizer", {"tokenizer.json": b"{}"})
    write(folder, {".settings.toml": b"[models.r]\ntext = true\n[models.e]\ninstances = 2"})
    with Server("--model-repository", folder, "--config", folder / ".settings.toml") as server:
        yield server


def answer(server, path, **content):
    reply = server.post(path, content)
    assert reply.status == 200, reply.content
    return reply.json


def test_openai_embeddings(text):
    reply = answer(text, "/v1/embeddings", model="e", input=TEXTS, user="somebody")
    assert_near([item["embedding"] for item in reply["data"]], unit(means(TEXTS)))
    assert [(item["object"], item["index"]) for item in reply["data"]] == [("embedding", i) for i in range(len(TEXTS))]
    tokens = sum(min(len(folders.tokenizer().encode(one).ids), 40) for one in TEXTS)
    assert (reply["object"], reply["model"], reply["usage"]) == (
        "list",
        "e",
        {"prompt_tokens": tokens, "total_tokens": tokens},
    )
    for dimensions in (1, 2, 3):
        (item,) = answer(text, "/v1/embeddings", input=TEXTS[1], encoding_format="base64", dimensions=dimensions)[
            "data"
        ]
        assert_near(
            np.frombuffer(base64.b64decode(item["embedding"], validate=True), "<f4"),
            unit(means(TEXTS[1:2])[0, :dimensions]),
        )


def test_token_ids_are_taken_only_if_they_can_be_this_tokenizers(text):
    ids = [folders.tokenizer().encode(one).ids for one in TEXTS]
    assert_near([item["embedding"] for item in answer(text, "/v1/embeddings", input=ids)["data"]], unit(means(TEXTS)))
    assert_near(answer(text, "/embed", inputs=ids[0]), unit(means(TEXTS[:1])))
    for foreign, cause in [
        ([2, 15339, 3], "have 15339"),
        ([[7, 9]], "lack the model's special"),
        ([2], "lack"),
        ([2, -1, 3], "have -1"),
    ]:
        reply = text.post("/v1/embeddings", {"input": foreign})
        assert reply.status == 400
        assert cause in reply.json["error"]["message"]
        assert "check_embedding_ctx_length=False" in reply.json["error"]["message"]


def test_models_are_listed_and_described(text):
    assert [model["id"] for model in text.get("/v1/models").json["data"]] == ["c", "e", "r"]
    assert text.get("/v1/models/e").json["object"] == "model"
    info = text.get("/models/e/info").json
    assert (info["model_type"], info["max_input_length"]) == ({"embedding": {"pooling": "mean"}}, 40)
    assert text.get("/models/c/info").json["model_type"]["classifier"]["label2id"] == {"no": 0, "maybe": 1, "yes": 2}
    assert list(text.get("/models/r/info").json["model_type"]) == ["reranker"]
    assert text.get("/health").status == 200


def test_tei_embed(text):
    assert_near(answer(text, "/embed", inputs=TEXTS[0]), unit(means(TEXTS[:1])))
    assert_near(
        answer(text, "/embed", inputs=TEXTS, normalize=False, truncation_direction="Left"), means(TEXTS, side="left")
    )
    assert_near(
        answer(text, "/models/e/embed", inputs=["a"], prompt_name="query", truncate=None), unit(means(["query: a"]))
    )
    many = gzip.compress(json.dumps({"inputs": TEXTS * 300}).encode())
    reply = finish(text.send("POST", "/embed", many, {"Content-Encoding": "gzip"}))
    assert_near(reply.json, np.tile(unit(means(TEXTS)), (300, 1)))


def test_tei_rerank(text):
    ranks = answer(text, "/rerank", query=QUERY, texts=TEXTS)
    assert [(list(rank), rank["index"]) for rank in ranks] == [(["index", "score"], index) for index in RANKING]
    assert_near([rank["score"] for rank in ranks], RELEVANCE)
    (best, *_) = answer(text, "/rerank", query=QUERY, texts=TEXTS, raw_scores=True, return_text=True)
    assert best == {
        "index": RANKING[0],
        "score": pytest.approx(max(logits(QUERY, TEXTS)), abs=1e-5),
        "text": TEXTS[RANKING[0]],
    }


def test_cohere_and_jina_rerank(text):
    results = answer(text, "/v2/rerank", model="r", query=QUERY, documents=TEXTS, top_n=2)["results"]
    assert [(list(one), one["index"]) for one in results] == [(["index", "relevance_score"], i) for i in RANKING[:2]]
    assert_near([one["relevance_score"] for one in results], RELEVANCE[:2])
    (cut,) = answer(text, "/v2/rerank", query=QUERY, documents=["a b c d"], max_tokens_per_doc=2, top_n=9)["results"]
    assert_near(cut["relevance_score"], sigmoid(logits(QUERY, ["a b"]))[0])
    reply = answer(text, "/v1/rerank", query=QUERY, documents=[{"text": one} for one in TEXTS])
    assert [one["document"]["text"] for one in reply["results"]] == [TEXTS[index] for index in RANKING]
    assert reply["usage"]["total_tokens"] > 0


def test_tei_predict(text):
    def expected(*texts):
        scores = np.exp(folders.run_alone(folders.classifier(3), *texts))
        ranked = sorted(zip(scores / scores.sum(), ["no", "maybe", "yes"], strict=True), reverse=True)
        return [{"score": pytest.approx(score, abs=1e-5), "label": label} for score, label in ranked]

    assert answer(text, "/models/c/predict", inputs="a b") == expected("a b")
    assert answer(text, "/models/c/predict", inputs=["a", "b"]) == expected("a", "b")
    assert answer(text, "/predict", model="c", inputs=[["a b"], ["a", "b"]]) == [expected("a b"), expected("a", "b")]


def test_tei_tokenize(text):
    (tokens,) = answer(text, "/models/e/tokenize", inputs='é ab "')
    assert [tuple(token.values()) for token in tokens] == [
        (2, "[CLS]", True, None, None),
        (folders.WORDS.index("é"), "é", False, 0, 2),
        (folders.WORDS.index("a"), "a", False, 3, 4),
        (folders.WORDS.index("##b"), "b", False, 4, 5),
        (1, '"', False, 6, 7),
        (3, "[SEP]", True, None, None),
    ]
    assert [len(one) for one in answer(text, "/tokenize", model="e", inputs=TEXTS[4:], add_special_tokens=False)] == [
        1,
        90,
    ]


ERROR_OF = {
    "/v1/embeddings": lambda json: (json["error"]["type"], json["error"]["message"]),
    "/v1/rerank": lambda json: (None, json["detail"]),
    "/v2/rerank": lambda json: (None, json["message"]),
}
WRONG = "invalid_request_error"


@pytest.mark.parametrize(
    ("path", "content", "status", "kind", "cause"),
    [
        ("/v1/embeddings", {}, 400, WRONG, "has no 'input'"),
        ("/v1/embeddings", {"input": []}, 400, WRONG, "no input"),
        ("/v1/embeddings", {"input": ["a", ""]}, 400, WRONG, "input 1 is empty"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, 400, WRONG, "the limit is 2048"),
        ("/v1/embeddings", {"input": "a", "dimensions": 17}, 400, WRONG, "the model has 16"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, 400, WRONG, "must be float or base64"),
        ("/v1/embeddings", {"input": "a", "model": "text-embedding-3"}, 404, WRONG, "models for this route: 'e'"),
        ("/v1/embeddings", {"input": "a", "model": "r"}, 400, WRONG, "is a reranker"),
        ("/v1/embeddings", {"input": "a", "model": "add"}, 400, WRONG, "without a tokenizer"),
        ("/v1/embeddings", b'{"input": "\xff"}', 400, WRONG, "UTF-8"),
        ("/v1/embeddings", b'{"input": "\\ud800"}', 400, WRONG, "not valid JSON"),
        ("/v1/embeddings", {"input": "a", "parameters": {"timeout": 1}}, 504, "server_error", "timeout of 1"),
        ("/embed", {"inputs": []}, 400, "Empty", "no input"),
        ("/embed", {"inputs": ""}, 400, "Empty", "is empty"),
        ("/embed", {"inputs": 3}, 422, "Validation", "must be text"),
        ("/embed", {"inputs": TEXTS, "truncate": False}, 422, "Validation", "input 5: it has 92 tokens"),
        ("/embed", {"inputs": "a", "prompt_name": "other"}, 422, "Validation", "no prompt 'other'"),
        ("/embed", {"inputs": "a" * (2**24 + 1)}, 413, "Validation", "limit is 16777216"),
        ("/embed", b" " * (2**25 + 1), 413, "Validation", "limit of 33554432"),
        ("/models/r/embed", {"inputs": "a"}, 424, "Backend", "is a reranker"),
        ("/predict", {"inputs": "a"}, 422, "Validation", "one of 'c', 'r'"),
        ("/models/c/predict", {"inputs": ["a", "b", "c"]}, 422, "Validation", "a batch is a list of lists"),
        ("/rerank", {"query": "a", "texts": []}, 400, "Empty", "no input"),
        ("/v1/rerank", {"query": "a"}, 422, None, "has no 'documents'"),
        ("/v2/rerank", {"query": "a", "documents": ["b"], "top_n": 0}, 400, None, "'top_n' is 0"),
        ("/v2/rerank", {"query": "a", "documents": ["b"], "model": "c"}, 400, None, "is a classifier"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_api_has_its_own_errors(text, path, content, status, kind, cause):
    reply = text.post(path, content)
    actual_kind, message = ERROR_OF.get(path, lambda json: (json["error_type"], json["error"]))(reply.json)
    assert (reply.status, actual_kind) == (status, kind), message
    assert cause in message


def test_concurrent_requests_share_runs_and_are_counted(text):
    before, expected = text.statistics("e"), unit(means(TEXTS))
    with ThreadPoolExecutor(12) as callers:
        replies = list(callers.map(lambda i: answer(text, "/embed", inputs=TEXTS[i % 6 :]), range(120)))
    for i, rows in enumerate(replies):
        assert_near(rows, expected[i % 6 :])
    after = text.statistics("e")
    assert after["inference_stats"]["success"]["count"] - before["inference_stats"]["success"]["count"] == 120
    assert after["inference_count"] - before["inference_count"] == 420
    assert 0 < after["execution_count"] - before["execution_count"] < 420
    assert text.metric('whimbrel_requests_total{model="e",version="1",outcome="success"}') >= 120


def test_the_tensor_routes_serve_text_models_and_those_with_a_tokenizer_beside_them(text):
    rows = {"input_ids": [[2, 4, 3]], "attention_mask": [[1, 1, 1]], "token_type_ids": [[0, 0, 0]]}
    inputs = [{"name": name, "datatype": "INT64", "shape": [1, 3], "data": row} for name, row in rows.items()]
    assert_near(text.infer("e", {"inputs": inputs}).data, folders.run_alone(folders.encoder(), "a").ravel())
    assert text.infer("add", body([[1.0]])).data == [2]
    assert "no ONNX file" in text.index()["only a tokenizer", "1"]["reason"]


def test_one_folder_is_served_under_its_name_with_the_token_as_the_api_key(tmp_path):
    folder = write(tmp_path / "mini.v2", embedder_files())
    with Server(f"{folder}/", env={"WHIMBREL_TOKEN": "secret"}) as server:
        for path in ("/v1/embeddings", "/embed", "/v2/rerank", "/tokenize"):
            assert server.post(path, {"input": "a"}).status == 401
        assert [server.get(path).status for path in ("/v1/models", "/info", "/health")] == [401, 401, 200]
        assert server.post("/v1/embeddings", {}).json["error"]["code"] == "invalid_api_key"
        key = {"Authorization": "Bearer secret"}
        assert finish(server.send("POST", "/v1/embeddings", {"input": "a"}, key)).json["model"] == "mini.v2"
        assert finish(server.send("POST", "/rerank", {"query": "a", "texts": ["b"]}, key)).status == 424


def test_a_changed_setting_in_the_folder_is_taken_up_and_a_broken_one_is_not(tmp_path):
    with Server(write(tmp_path, embedder_files()), "--name=a/b", "--poll-seconds=0.02") as server:
        assert server.get("/v1/models/a/b").json["id"] == "a/b"
        write(tmp_path, {"1_Pooling/config.json": {"pooling_mode": "cls"}})
        until(lambda: server.get("/info").json["model_type"] == {"embedding": {"pooling": "cls"}})
        write(tmp_path, {"tokenizer.json": b"{"})
        until(lambda: server.events("load_failed"))
        assert_near(answer(server, "/embed", inputs="a"), [unit(folders.run_alone(folders.encoder(), "a")[0])])


@pytest.mark.parametrize(
    ("without", "flags", "cause"),
    [
        ("onnx/model.onnx", [], "no ONNX file; export one with"),
        ("tokenizer.json", [], "no tokenizer.json"),
        ("", ["--onnx-file=model_q4.onnx"], "choose one of onnx/model.onnx"),
        ("", ["--pooling=median"], "the pooling is 'median'"),
    ],
)
def test_a_folder_that_cannot_be_served_ends_the_server(tmp_path, without, flags, cause):
    files = {name: content for name, content in embedder_files().items() if name != without}
    assert cause in failure_to_start(write(tmp_path, files), *flags)


def endless_for_long_texts():
    """A text of over 32 tokens holds its run until that is cancelled."""
    graph = """m (int64[batch, length] input_ids) => (float[batch, length, 1] y) {
        length = Shape <start = 1> (input_ids)
        one = Squeeze(length)
        is_long = Greater(one, limit)
        floats = Cast <to = 1> (input_ids)
        start = Unsqueeze(floats, last)
        y = Loop("", is_long, start) <body = step (int64 i, bool go, float[b, l, 1] a) => (bool on, float[b, l, 1] c) {
            on = Identity(go)
            c = Sin(a)
        }>
    }"""
    return folders.parse(graph, limit=np.array(32), last=np.array([2]))


def test_a_query_passes_bulk_work_whose_own_queue_is_full(tmp_path):
    write(tmp_path, embedder_files() | {"onnx/model.onnx": endless_for_long_texts()})
    with Server(tmp_path, "--name=m", "--queue-capacity=1") as server:
        bulk = {"inputs": TEXTS[-1:], "input": TEXTS[-1:]}
        running = server.send("POST", "/embed", bulk)
        until(lambda: server.load("m") == (1, 0))
        waiting = server.send("POST", "/embed", bulk | {"parameters": {"timeout": 10**8}})
        until(lambda: server.load("m") == (1, 1))
        assert answer(server, "/embed", inputs="a") == [[1]]
        tei, openai = server.post("/embed", bulk), server.post("/v1/embeddings", bulk)
        assert (tei.status, tei.json["error_type"], tei.headers["Retry-After"], openai.status) == (
            429,
            "Overloaded",
            "1",
            503,
        )
        running.close()
        waiting.close()
        until(lambda: server.load("m") == (0, 0))
        assert server.post("/embed", bulk | {"parameters": {"timeout": 20_000}}).status == 504


@pytest.mark.parametrize(
    ("config", "order"), [("", [1, 2, 9, 0]), ("priority_levels: 3 default_priority_level: 1", [0, 9, 1, 2])]
)
def test_tensor_requests_are_served_by_priority(tmp_path, config, order):
    put(tmp_path / "spin/1/model.onnx", spinner())
    put(tmp_path / "spin/config.pbtxt", f"dynamic_batching {{ {config} }}".encode() if config else b"")
    with Server("--model-repository", tmp_path, "--concurrency=1", "--log-requests") as server:
        holder, connections = server.occupy(), []
        for priority in (0, 9, 2, 1):
            connections.append(
                server.start("spin", body([[1]], "INT64", id=str(priority), parameters={"priority": priority}))
            )
            until(lambda: server.load("spin")[1] == len(connections))
        holder.close()
        assert [finish(connection).status for connection in connections] == [200] * 4
        until(lambda: len(server.events("inference")) == 5)
        assert [int(event["id"]) for event in server.events("inference") if event["id"]] == order
