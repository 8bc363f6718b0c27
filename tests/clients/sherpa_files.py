"""Piper and Whisper in the forms that sherpa-onnx loads. Its own files are not on the model hub."""

import base64
import json
import re

import onnx

from bench.zoo.speech import PIPER_FILE

WHISPER = "openai/whisper-tiny"


def _add_metadata(path, entries):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in entries.items()})
    onnx.save(model, path)


def write_voice(target, piper_folder, text):
    """A Piper voice with its metadata, its tokens, and a lexicon of the words in `text`."""
    from piper import PiperVoice

    source = piper_folder / PIPER_FILE
    config = json.loads(source.with_suffix(".onnx.json").read_text())
    (target / "voice.onnx").write_bytes(source.read_bytes())
    metadata = {"model_type": "vits", "comment": "piper", "language": "English", "voice": "en-us", "n_speakers": 1}
    _add_metadata(target / "voice.onnx", metadata | {"sample_rate": config["audio"]["sample_rate"]})
    (target / "tokens.txt").write_text("".join(f"{name} {ids[0]}\n" for name, ids in config["phoneme_id_map"].items()))
    voice = PiperVoice.load(source)
    words = sorted(set(re.findall(r"[a-z]+", text.lower())))
    (target / "lexicon.txt").write_text("".join(f"{word} {' '.join(voice.phonemize(word)[0])}\n" for word in words))


def _whisper_halves(whisper):
    """The encoder gives each layer's keys and values of the sound. The decoder keeps its own in fixed caches."""
    import torch
    from torch.nn.functional import gelu

    heads = whisper.config.decoder_attention_heads

    def attend(layer, x, keys, values, mask=0):
        q, k, v = (part.view(*part.shape[:2], heads, -1).transpose(1, 2) for part in (layer.q_proj(x), keys, values))
        weights = torch.softmax(q @ k.transpose(2, 3) * layer.head_dim**-0.5 + mask, -1)
        return layer.out_proj((weights @ v).transpose(1, 2).flatten(2))

    def feed_forward(block, x):
        return x + block.fc2(gelu(block.fc1(block.final_layer_norm(x))))

    class Half(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = whisper.encoder, whisper.decoder

    class Encoder(Half):
        def forward(self, mel):
            x = gelu(self.encoder.conv2(gelu(self.encoder.conv1(mel)))).transpose(1, 2)
            x = x + self.encoder.embed_positions.weight[: x.shape[1]]
            for block in self.encoder.layers:
                y, own = block.self_attn_layer_norm(x), block.self_attn
                x = feed_forward(block, x + attend(own, y, own.k_proj(y), own.v_proj(y)))
            x, layers = self.encoder.layer_norm(x), [block.encoder_attn for block in self.decoder.layers]
            return torch.stack([layer.k_proj(x) for layer in layers]), torch.stack(
                [layer.v_proj(x) for layer in layers]
            )

    class Decoder(Half):
        def forward(self, tokens, keys, values, sound_keys, sound_values, offset):
            start, end = offset[0], offset[0] + tokens.shape[1]
            x = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[start:end]
            mask = torch.where(torch.arange(end) > torch.arange(start, end)[:, None], -torch.inf, 0.0)
            for i, block in enumerate(self.decoder.layers):
                y, own = block.self_attn_layer_norm(x), block.self_attn
                keys[i, :, start:end], values[i, :, start:end] = own.k_proj(y), own.v_proj(y)
                x = x + attend(own, y, keys[i, :, :end], values[i, :, :end], mask)
                x = x + attend(block.encoder_attn, block.encoder_attn_layer_norm(x), sound_keys[i], sound_values[i])
                x = feed_forward(block, x)
            # The table is the left factor, as in sherpa-onnx's own files.
            logits = self.decoder.embed_tokens.weight @ self.decoder.layer_norm(x).transpose(1, 2)
            return logits.transpose(1, 2), keys, values

    return Encoder(), Decoder()


def write_whisper(target):
    import torch
    from transformers import GenerationConfig, WhisperModel, WhisperTokenizer
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    whisper = WhisperModel.from_pretrained(WHISPER).eval().requires_grad_(False)
    sizes, (encoder, decoder) = whisper.config, _whisper_halves(whisper)
    mel = torch.zeros(1, sizes.num_mel_bins, 400)
    sound, own = ["n_layer_cross_k", "n_layer_cross_v"], ["n_layer_self_k_cache", "n_layer_self_v_cache"]
    free = {"mel": {0: "n_audio", 2: "T"}, "tokens": {0: "n_audio", 1: "n_tokens"}}
    free |= {name: {1: "n_audio", 2: "T"} for name in sound} | {f"in_{name}": {1: "n_audio"} for name in own}

    def export(half, example, file, inputs, outputs):
        axes = {name: free[name] for name in inputs + outputs if name in free}
        names = {"input_names": inputs, "output_names": outputs, "dynamic_axes": axes}
        torch.onnx.export(half, example, target / file, opset_version=13, dynamo=False, **names)

    export(encoder, (mel,), "encoder.onnx", ["mel"], sound)
    caches = [torch.zeros(sizes.decoder_layers, 1, sizes.max_target_positions, sizes.d_model) for _ in own]
    example = (torch.tensor([[1, 2, 3]]), *caches, *encoder(mel), torch.tensor([2]))
    inputs = ["tokens", *(f"in_{name}" for name in own), *sound, "offset"]
    export(decoder, example, "decoder.onnx", inputs, ["logits", *(f"out_{name}" for name in own)])

    tokenizer, languages = (
        WhisperTokenizer.from_pretrained(WHISPER),
        GenerationConfig.from_pretrained(WHISPER).lang_to_id,
    )
    marks = {"sot": "startoftranscript", "eot": "endoftext", "no_timestamps": "notimestamps", "no_speech": "nocaptions"}
    marks |= {"transcribe": "transcribe", "translate": "translate"}
    ids = {key: tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for key, mark in marks.items()}
    metadata = {
        "model_type": "whisper-tiny",
        "n_mels": sizes.num_mel_bins,
        "n_vocab": sizes.vocab_size,
        "n_text_layer": sizes.decoder_layers,
        "n_text_ctx": sizes.max_target_positions,
        "n_text_state": sizes.d_model,
        "is_multilingual": 1,
        "blank_id": tokenizer.convert_tokens_to_ids("Ġ"),
        "sot_sequence": f"{ids['sot']},{languages['<|en|>']},{ids['transcribe']}",
        "all_language_tokens": ",".join(map(str, languages.values())),
        "all_language_codes": ",".join(code.strip("<|>") for code in languages),
    }
    _add_metadata(target / "encoder.onnx", metadata | ids)
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    with (target / "tokens.txt").open("w") as file:
        for index, token in enumerate(tokenizer.convert_ids_to_tokens(range(ids["eot"]))):
            print(base64.b64encode(bytes(byte_of[letter] for letter in token)).decode() or "=", index, file=file)
