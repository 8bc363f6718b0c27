"""Programs that use libraries which import onnxruntime. Nothing here knows which engine that is.

usage: programs.py NAME FOLDER SECONDS
It writes the results and the median time to FOLDER/results.npz, and who ran the models to FOLDER/runs.txt.
"""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

FILES = Path(os.environ["CLIENT_FILES"])
MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "The quick brown fox jumps over the lazy dog."
TEXTS = [
    SENTENCE,
    "A whimbrel is a wading bird with a long, curved bill.",
    "It breeds in the far north, and spends the winter on the coasts of Africa, South America and Australia.",
    "Where is the nearest station?",
] * 4


def fastembed_model():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    return TextEmbedding(MINILM, specific_model_path=str(FILES / "minilm"))


def fastembed():
    model = fastembed_model()
    return lambda: {"embeddings": np.stack(list(model.embed(TEXTS)))}


def fastembed_parallel():
    model = fastembed_model()
    return lambda: {"embeddings": np.stack(list(model.embed(TEXTS, batch_size=4, parallel=2)))}


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    # Its default is the first available provider, which in ONNX Runtime is one for a web service.
    settings = {"file_name": "onnx/model.onnx", "provider": "CPUExecutionProvider"}
    model = SentenceTransformer(str(FILES / "minilm"), backend="onnx", model_kwargs=settings)
    return lambda: {"embeddings": model.encode(TEXTS)}


def extensions():
    """Two operators from onnxruntime-extensions' library, and a function of Python's, in one graph."""
    import onnxruntime_extensions as library
    from onnx import TensorProto, helper
    from transformers import AutoTokenizer

    @library.onnx_op(op_type="Reversed", inputs=[library.PyOp.dt_int64], outputs=[library.PyOp.dt_int64])
    def reverse(ids):
        return ids[::-1].copy()

    vocabulary = AutoTokenizer.from_pretrained(FILES / "minilm").vocab
    words, domain = "\n".join(sorted(vocabulary, key=vocabulary.get)), library.default_opset_domain()
    nodes = [
        helper.make_node("StringUpper", ["text"], ["upper"], domain=domain),
        helper.make_node("BertTokenizer", ["upper"], ["ids", "types", "mask"], domain=domain, vocab_file=words),
        helper.make_node("Mul", ["ids", "mask"], ["masked"]),
        helper.make_node("Reversed", ["masked"], ["reversed"], domain=domain),
    ]
    types = {"text": TensorProto.STRING, "upper": TensorProto.STRING, "reversed": TensorProto.INT64}
    text, *outputs = (helper.make_tensor_value_info(name, code, [None]) for name, code in types.items())
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(domain, 1)]
    model = helper.make_model(helper.make_graph(nodes, "text", [text], outputs), opset_imports=opsets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library.get_library_path())
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def tokenize():
        upper, ids = session.run(None, {"text": [TEXTS[2]]})
        return {"upper": upper.astype(str), "ids": ids}

    return tokenize


def optimum_features():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(FILES / "minilm", subfolder="onnx", file_name="model.onnx")
    tokenizer = AutoTokenizer.from_pretrained(FILES / "minilm")
    return lambda: {"states": model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).last_hidden_state.numpy()}


def optimum_generate():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    model = ORTModelForCausalLM.from_pretrained(FILES / "distilgpt2", use_io_binding=True)
    prompt = AutoTokenizer.from_pretrained(FILES / "distilgpt2")(SENTENCE, return_tensors="pt")
    settings = {"max_new_tokens": 16, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}

    def generate():
        result = model.generate(**prompt, **settings, pad_token_id=model.config.eos_token_id)
        return {"tokens": result.sequences.numpy(), "logits": np.stack(result.logits)}

    return generate


def piper():
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(next((FILES / "piper").rglob("*.onnx")))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: {
        "audio": np.concatenate([part.audio_float_array for part in voice.synthesize(SENTENCE, without_noise)])
    }


def greeting(model):
    return lambda: {"audio": model.create("Hello, world.", "made_up", trim=False)[0]}


def kokoro():
    from kokoro_onnx import Kokoro

    return greeting(Kokoro(str(FILES / "kokoro/onnx/model.onnx"), str(FILES / "voice/voices.npz")))


def kokoro_unoptimised():
    from kokoro_onnx import Kokoro

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(FILES / "kokoro/onnx/model.onnx", options)
    return greeting(Kokoro.from_session(session, str(FILES / "voice/voices.npz")))


def silero():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(np.load(FILES / "speech/speech.npy"))

    def listen():
        spans = [[span["start"], span["end"]] for span in get_speech_timestamps(audio, model)]
        return {"spans": np.array(spans), "chances": model.audio_forward(audio, 16_000).numpy()}

    return listen


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (640, 480), "white")
    lines = "The quick brown fox\njumps over the lazy dog\n0123456789"
    ImageDraw.Draw(page).text((30, 60), lines, "black", ImageFont.load_default(44), spacing=50)
    engine = RapidOCR()

    def read():
        result = engine(np.array(page))
        return {"texts": np.array(result.txts), "boxes": result.boxes, "scores": np.array(result.scores)}

    return read


def magika():
    from magika import Magika

    root = Path(__file__).parents[2]
    model, paths = (
        Magika(),
        [root / name for name in ("Makefile", "docs/python.md", "src/cli/main.cpp", "bench/report.py")],
    )
    contents = [path.read_bytes() for path in paths]

    def identify():
        results = [model.identify_bytes(content) for content in contents]
        return {
            "labels": np.array([str(result.output.label) for result in results]),
            "scores": np.array([result.score for result in results]),
        }

    return identify


def torch_tensors():
    import torch
    from onnxruntime.transformers.io_binding_helper import TypeHelper

    session = onnxruntime.InferenceSession(Path(__file__).parents[2] / "examples/demo/digits.onnx")
    types = [TypeHelper.get_io_torch_type_map(session), TypeHelper.get_output_type(session, "probabilities")]
    for name in ["float", "double", "float16", "bool", "int8", "uint8", "int16", "int32", "int64"]:
        as_numpy = TypeHelper.ort_type_to_numpy_type(f"tensor({name})")
        as_torch = TypeHelper.ort_type_to_torch_type(f"tensor({name})")
        types += [as_numpy, as_torch, TypeHelper.numpy_type_to_torch_type(as_numpy)]
        types += [TypeHelper.torch_type_to_numpy_type(as_torch), TypeHelper.ort_type_to_onnx_type(f"tensor({name})")]
    image = torch.rand(2, 16, 16, generator=torch.Generator().manual_seed(0))

    def classify():
        binding = session.io_binding()
        binding.bind_ortvalue_input("image", onnxruntime.OrtValue.from_dlpack(image))
        binding.bind_output("probabilities")
        session.run_with_iobinding(binding)
        return {
            "types": np.array([str(each) for each in types]),
            "y": torch.from_dlpack(binding.get_outputs()[0]).numpy(),
        }

    return classify


def witness(method):
    """Makes a method of the session note who runs it. Gives the function that undoes that."""
    original = getattr(onnxruntime.InferenceSession, method)

    def noted(session, *arguments, **keywords):
        outputs = original(session, *arguments, **keywords)
        has_ort = "onnxruntime_pybind11_state.cpython" in Path("/proc/self/maps").read_text()
        with Path(os.environ["CLIENT_RUNS"]).open("a") as log:
            print(type(session).__module__.partition(".")[0], has_ort, __name__, file=log)
        return outputs

    setattr(onnxruntime.InferenceSession, method, noted)
    return lambda: setattr(onnxruntime.InferenceSession, method, original)


def main(name, folder, seconds):
    os.environ["CLIENT_RUNS"] = str(Path(folder) / "runs.txt")
    work = globals()[name]()
    results = work()
    for undo in WITNESSES:
        undo()
    times = []
    while not times or sum(times) < float(seconds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    np.savez(Path(folder) / "results.npz", seconds=statistics.median(times), **results)


# Worker processes import this file too, as __mp_main__, so their runs are noted as well.
WITNESSES = [witness("run"), witness("run_with_iobinding")]

if __name__ == "__main__":
    main(*sys.argv[1:])
