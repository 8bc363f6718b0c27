"""Audio models, and recurrent ones."""

from collections.abc import Callable
from typing import Any

from bench.wide.export import from_config, module_row

SMALL: dict[str, Any] = {
    "hidden_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 1024,
}
FRONT_END: dict[str, Any] = {"conv_dim": (192,) * 7}


def states(model: Any, x: Any) -> Any:
    return model(x)[0]


def vocoder() -> Any:
    import transformers

    return transformers.SpeechT5HifiGan(
        transformers.SpeechT5HifiGanConfig(upsample_initial_channel=128, normalize_before=False, initializer_range=0.05)
    )


def recurrent(kind: str, **options: Any) -> Callable[[], Any]:
    def build() -> Any:
        import torch

        return getattr(torch.nn, kind)(batch_first=True, **options)

    return build


def temporal_convolutions() -> Any:
    from torch import nn

    def block(dilation: int) -> list[Any]:
        depthwise = nn.Conv1d(256, 256, 3, padding=dilation, dilation=dilation, groups=256)
        return [nn.Conv1d(96, 256, 1), nn.PReLU(), nn.GroupNorm(1, 256), depthwise, nn.PReLU(), nn.Conv1d(256, 96, 1)]

    return nn.Sequential(nn.Conv1d(1, 96, 16, 8), *(layer for power in range(8) for layer in block(2**power)))


VOCODER = module_row("hifi-gan", vocoder, (1, 100, 80), 17)
LSTM = module_row(
    "lstm", recurrent("LSTM", input_size=128, hidden_size=256, num_layers=2), (1, 100, 128), 14, forward=states
)
ROWS = [
    VOCODER,
    LSTM,
    module_row("conformer", from_config("wav2vec2-conformer", **SMALL, **FRONT_END), (1, 32000), 17, forward=states),
    module_row("conv-tasnet", temporal_convolutions, (1, 1, 16000), 18),
    module_row(
        "bi-lstm",
        recurrent("LSTM", input_size=256, hidden_size=128, bidirectional=True),
        (16, 50, 256),
        11,
        forward=states,
    ),
    module_row("wavlm", from_config("wavlm", **SMALL, **FRONT_END), (1, 32000), 17, forward=states, held_out=True),
    module_row(
        "spectrogram-transformer",
        from_config("audio-spectrogram-transformer", **SMALL, max_length=512),
        (1, 512, 128),
        20,
        forward=states,
        held_out=True,
    ),
    module_row(
        "gru",
        recurrent("GRU", input_size=64, hidden_size=192, num_layers=2),
        (4, 100, 64),
        17,
        forward=states,
        held_out=True,
    ),
]
