"""The inputs that fuzzing starts from. `python -m fuzz.seeds FOLDER` writes a folder for each target."""

import contextlib
import gzip
import hashlib
import io
import json
import sys
import zlib
from collections import Counter
from itertools import cycle
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from tokenizers import AddedToken, Tokenizer, models, processors

import whimbrel
from conformance.cases import load_cases
from differential.random_graph import RandomGraph
from small_models import ROOT, lookup, parse
from text.tokenizer.test_tokenizer import NORMALIZERS, PRE_TOKENIZERS

LARGEST = 64 << 10


def as_fed(name, array, declared):
    """The initializer that targets/run.cpp feeds."""
    tensor = numpy_helper.from_array(np.asarray(array), name)
    axes = "".join("#" if dim.HasField("dim_value") else "?" for dim in declared.shape.dim)
    tensor.doc_string = "fed " + (axes if declared.HasField("shape") else "*")
    return tensor


def with_raw_data(tensor):
    if tensor.data_type != onnx.TensorProto.STRING and not tensor.raw_data:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))


def case(model, feeds):
    """The model with its feeds inside it. A sequence or an optional is built from tensors, and a map stays an input."""
    model = onnx.load_from_string(model)
    graph = model.graph
    for tensor in [*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))]:
        with_raw_data(tensor)
    constants = {tensor.name for tensor in graph.initializer}
    for declared in list(graph.input):
        name, value = declared.name, feeds.get(declared.name)
        if declared.type.HasField("map_type"):
            continue
        graph.input.remove(declared)
        if name in constants:
            continue
        if value is None:
            graph.node.append(helper.make_node("Optional", [], [name], type=declared.type.optional_type.elem_type))
        elif isinstance(value, list) and not declared.type.HasField("tensor_type"):
            items = [as_fed(f"{name}.{i}", item, declared.type.tensor_type) for i, item in enumerate(value)]
            graph.initializer.extend(items)
            maker = "SequenceConstruct" if items else "SequenceEmpty"
            graph.node.append(helper.make_node(maker, [item.name for item in items], [name]))
        else:
            graph.initializer.append(as_fed(name, value, declared.type.tensor_type))
    del graph.value_info[:]
    model.model_version = 0
    return model.SerializeToString()


def conformance_cases():
    """Leaves out most of those that spell one operator in others."""
    cases = [one for one in load_cases() if len(one.model) + sum(map(size_of, one.data_sets[0][0])) <= LARGEST]
    return [one for index, one in enumerate(cases) if "expanded" not in one.name or index % 8 == 0]


def size_of(value):
    return sum(map(size_of, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


def run():
    for one in conformance_cases():
        names = [declared.name for declared in onnx.load_from_string(one.model).graph.input]
        yield case(one.model, dict(zip(names, one.data_sets[0][0], strict=False)))
    for graph in map(RandomGraph, range(300)):
        yield case(graph.model().SerializeToString(), graph.feeds)


def run_by_the_tests():
    """What the tests of operators and passes run: fusions, quantization, and the operators beyond the standard."""
    found, counts = [], Counter()
    original = whimbrel.InferenceSession.run

    def recording(session, names, feeds, *rest):
        results = original(session, names, feeds, *rest)
        if isinstance(session._source, bytes) and len(session._source) + size_of([*feeds.values()]) <= 4 * LARGEST:
            nodes = onnx.load_from_string(session._source).graph.node
            spelling = tuple(
                (node.op_type, *map(bool, node.input), *(a.name for a in node.attribute)) for node in nodes
            )
            counts[spelling] += 1
            if counts[spelling] in (1, 3, 9, 27):
                with contextlib.suppress(TypeError, ValueError):
                    found.append(case(session._source, feeds))
        return results

    with mock.patch.object(whimbrel.InferenceSession, "run", recording):
        pytest.main([str(ROOT / "tests" / "ops"), str(ROOT / "tests" / "passes")])
    return found


def model():
    yield from (one.model for one in conformance_cases()[::4])
    yield lookup().SerializeToString()
    proto = parse(
        """calls (float[2] x, map(int64, float) m, optional(seq(int8[n])) o) => (y, z)
            <int64[2] i = {1, 2}, double d = {0.5}, string[1] s = {"a"}> {
            y = other.twice <by = 2.0, inner = body () => (t) { t = Neg(x) }> (x)
            z = other.twice(sparse)
        }
        <domain: "other", opset_import: ["": 21]>
        twice <inner, by: float = 1.0> (a) => (b) {
            c = Constant <value_float: float = @by> ()
            b = If <then_branch: graph = @inner, else_branch = e () => (u) { u = Mul(a, c) }> (a)
        }"""
    )
    for indices in ([3], [[1, 1]]):
        del proto.graph.sparse_initializer[:]
        values, places = numpy_helper.from_array(np.float32([1]), "sparse"), numpy_helper.from_array(np.array(indices))
        proto.graph.sparse_initializer.add(values=values, indices=places, dims=[2, 2])
        yield proto.SerializeToString()


def array():
    def saved(write, *arguments, **named):
        file = io.BytesIO()
        write(file, *arguments, **named)
        return file.getvalue()

    numbers = np.arange(6).reshape(1, 2, 3)
    for dtype in ["?", "i1", "<u2", ">i4", "<f2", ">f8", ">c8", "<U3", ">U2", "S2"]:
        for version, order in [((1, 0), "C"), ((2, 0), "F"), ((3, 0), "C")]:
            yield saved(np.lib.format.write_array, numbers.astype(dtype, order=order), version)
    with mock.patch("time.time", return_value=1e9):
        for write in (np.savez, np.savez_compressed):
            yield saved(write, a=numbers, b=np.array("é"), c=np.zeros((0, 2)))
            with mock.patch("zipfile.ZIP64_LIMIT", 1), mock.patch("zipfile.ZIP_FILECOUNT_LIMIT", 0):
                yield saved(write, a=numbers)


def request():
    """See targets/request.cpp for the first byte."""
    common = {"id": 'a"\u00e9', "outputs": [{"name": "y", "parameters": {"binary_data": True, "classification": 0}}]}
    samples = {"BOOL": [True, False], "BYTES": ["ab", ""], "FP16": [np.nan, -2.5], "BF16": [np.inf, 3e4]}
    samples |= {"FP32": [1e-3, 10**20], "FP64": [-0.0, 1], "INT8": [-128, 3.0], "UINT64": [2**64 - 1, 0]}
    for datatype, data in samples.items():
        inputs = [{"name": "x", "datatype": datatype, "shape": [1, 2], "data": form} for form in (data, [data])]
        yield b"i" + json.dumps(common | {"parameters": {"timeout": 5, "priority": 0}, "inputs": inputs}).encode()
    for datatype, data in {"BYTES": b"\2\0\0\0ab\0\0\0\0", "BOOL": b"\0\2", "INT16": b"abcd"}.items():
        given = {"name": "x", "datatype": datatype, "shape": [2], "parameters": {"binary_data_size": len(data)}}
        body = json.dumps({"parameters": {"binary_data_output": True}, "inputs": [given]}).encode()
        yield b"i\xef\xbb\xbf" + body + b"\0" + data
    for packed in (gzip.compress(body, mtime=0) * 2, zlib.compress(body), zlib.compress(body * 99)[2:-4]):
        yield b"z" + packed
    yield from (b'x{"ready": true}', b'l{"parameters": {"file": 1}}', b"edeflate")
    ranking = {"query": "é", "documents": ["a", {"text": "b"}], "top_n": 1, "max_tokens_per_doc": 9}
    for route, fields in enumerate(
        [
            {"input": ["a", [1, 2]], "encoding_format": "base64", "dimensions": 1, "model": "m"},
            {"inputs": [1, 2], "normalize": False, "truncation_direction": "Left", "parameters": {"priority": 1}},
            {"query": "a", "texts": ["b", ""], "return_text": True, "raw_scores": True, "truncate": False},
            {"inputs": [["a"], ["b", "c"]]},
            {"inputs": "a", "prompt_name": "p", "add_special_tokens": None},
            ranking,
            ranking | {"rank_fields": ["text"]},
        ]
    ):
        yield b"t" + bytes([route]) + json.dumps(fields).encode()


def tokenizer():
    """See targets/tokenizer.cpp for the zero."""
    words = ["[x]", "a", "b", "ab", "##b", "▁", "▁a", "é", "<0x21>"]
    ids = {word: index for index, word in enumerate(words)}
    kinds = [
        models.WordPiece(ids, unk_token="[x]"),
        models.BPE(ids, [("a", "b"), ("▁", "a")], unk_token="[x]", fuse_unk=True, byte_fallback=True),
        models.Unigram([(word, -1.5 - index) for word, index in ids.items()], 0, True),
    ]
    template = processors.TemplateProcessing("[x] $A", "$A [x] $B:1", [("[x]", 0)])
    framings = [template, processors.RobertaProcessing(("[x]", 0), ("a", 1)), None]
    parts = zip(cycle(NORMALIZERS.values()), PRE_TOKENIZERS.values(), cycle(kinds), cycle(framings + framings[:1]))
    for normalizer, pre_tokenizer, kind, framing in parts:
        made = Tokenizer(kind)
        made.normalizer, made.pre_tokenizer, made.post_processor = normalizer, pre_tokenizer, framing
        made.add_tokens([AddedToken("[x]", lstrip=True, rstrip=True), AddedToken("Ab", single_word=True)])
        yield f"{made.to_str()}\0ab  [x] Ab é!ﬁ 1234 中e\u0301\r\n".encode()


def config():
    """See targets/config.cpp for the first byte."""
    yield b"""pname: 'a\\'' "b" # c\r\nmax_batch_size: 0x8 input [{name: "x", dims: [-1, 3]}];
        dynamic_batching <max_queue_delay_microseconds: 5, default_queue_policy {max_queue_size: 9}>
        instance_group [{count: 2 kind: KIND_CPU}, {gpus: [0, 1]}]"""
    yield b"p\xef\xbb\xbfdynamic_batching {} parameters {key: 'k' value {string_value: 'v'}}"
    yield b"""t[models.m]\r\nprovider = "cpu"\nstrict = true\ninstances = 2\nmax_wait_ms = 0.5 # c
        pad = {ids = 0, mask = -1e3}\nsha256 = {1 = 'ab'}\n[models."n.o".external_sha256]\n'a.data' = '''cd'''"""
    yield b"tmodels.m.sha256 = 'ab'\nmodels.m.threads = 0x10"


TARGETS = {seeds.__name__: seeds for seeds in (array, config, request, tokenizer, model, run)}


def write(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    for target, seeds in TARGETS.items():
        write(Path(sys.argv[1]) / target, seeds())
    write(Path(sys.argv[1]) / "run", run_by_the_tests())
