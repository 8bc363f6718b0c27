"""Small text models in folders as the hub has them, and what they should give, worked out with the references."""

import json

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
import tokenizers

from graphs import normal
from small_models import parse

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    *"abcdefghijklmnopqrstuvwxyz:.é",
    *(f"##{c}" for c in "abcdefghijklmnopqrstuvwxyz"),
]
WIDTH, POSITIONS = 16, 48
INPUTS = "int64[batch, length] input_ids, int64[batch, length] attention_mask, int64[batch, length] token_type_ids"
ENCODER = """
    words = Gather(table, input_ids)
    kinds = Gather(types, token_type_ids)
    length = Shape <start = 1> (input_ids)
    places = Slice(positions, first, length)
    typed = Add(words, kinds)
    x = Add(typed, places)
    keys = Transpose <perm = [0, 2, 1]> (x)
    scores = MatMul(x, keys)
    is_real = Cast <to = 9> (attention_mask)
    is_key = Unsqueeze(is_real, second)
    masked = Where(is_key, scores, lowest)
    weights = Softmax(masked)
    mixed = MatMul(weights, x)
"""
"""One layer of attention, so that padding or a neighbour would show in the result."""
TEXTS = ["a bird", "the whimbrel has a long curved bill.", "é", "it flies far " * 2, "?", "x y z " * 30]


def _model(outputs, tail, **more):
    weights = {"table": normal(len(WORDS), WIDTH), "types": normal(2, WIDTH, seed=1)}
    weights |= {"positions": normal(POSITIONS, WIDTH, seed=2)}
    constants = {"first": np.array([0]), "second": np.array([1]), "lowest": np.float32(-np.inf)}
    scaled = {name: weight / 2 for name, weight in weights.items()}
    return parse(f"text ({INPUTS}) => ({outputs}) {{ {ENCODER} {tail} }}", **scaled, **constants, **more)


def encoder():
    return _model(f"float[batch, length, {WIDTH}] last_hidden_state", "last_hidden_state = Add(x, mixed)")


def classifier(labels=1, output="logits"):
    tail = f"start = Gather <axis = 1> (mixed, zero) {output} = MatMul(start, head)"
    return _model(f"float[batch, {labels}] {output}", tail, zero=np.array(0), head=normal(WIDTH, labels, seed=3))


def tokenizer():
    made = tokenizers.Tokenizer(tokenizers.models.WordPiece({w: i for i, w in enumerate(WORDS)}, unk_token="[UNK]"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    made.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return made


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, onnx.ModelProto):
            content = content.SerializeToString()
        elif name.endswith(".safetensors"):
            content = safetensors.numpy.save(content)
        elif not isinstance(content, bytes):
            content = json.dumps(content).encode()
        path.with_name(".partial").write_bytes(content)
        path.with_name(".partial").replace(path)
    return folder


def modules(*names):
    paths = ["", *(f"{index}_{name}" for index, name in enumerate(names, 1))]
    return [
        {"path": path, "type": f"sentence_transformers.models.{name}"}
        for path, name in zip(paths, ["Transformer", *names], strict=True)
    ]


def _common():
    return {"tokenizer.json": tokenizer().to_str().encode(), "tokenizer_config.json": {"model_max_length": 10**30}}


def embedder_files():
    return _common() | {
        "onnx/model.onnx": encoder(),
        "config.json": {"architectures": ["BertModel"], "max_position_embeddings": POSITIONS},
        "modules.json": modules("Pooling", "Normalize"),
        "1_Pooling/config.json": {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 40},
        "config_sentence_transformers.json": {"prompts": {"query": "query: "}, "default_prompt_name": None},
    }


def classifier_files(*labels):
    config = {"architectures": ["BertForSequenceClassification"], "max_position_embeddings": POSITIONS}
    return _common() | {
        "model.onnx": classifier(len(labels)),
        "config.json": config | {"id2label": dict(enumerate(labels))},
    }


def run_alone(model, text, pair=None, max_length=POSITIONS, side="right"):
    """The model's output for one input, without its batch axis."""
    reference = tokenizer()
    reference.enable_truncation(max_length, direction=side)
    encoding = reference.encode(text, pair)
    rows = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask, "token_type_ids": encoding.type_ids}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {name: np.array([row]) for name, row in rows.items()})[0][0]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def means(texts, max_length=40, side="right"):
    return np.stack([run_alone(encoder(), text, None, max_length, side).mean(0) for text in texts])


def logits(query, documents):
    return np.array([run_alone(classifier(), query, document)[0] for document in documents])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def assert_near(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
