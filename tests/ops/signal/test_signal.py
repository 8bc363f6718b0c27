import numpy as np
import pytest

import whimbrel
from graphs import Formula, assert_close, assert_matches_ort, normal, run, run_op, single

LENGTHS = [1, 2, 3, 8, 20, 31, 37, 74, 400, 1009, 1024, 2310]


def parts(values, dtype):
    return np.stack([values.real, values.imag], -1).astype(dtype)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-13)])
def test_transforms_of_any_length_match_numpy(length, dtype, tolerance):
    x = normal(3, length, 3, 2, dtype=dtype)
    z = x[..., 0].astype(np.float64) + 1j * x[..., 1]
    axis = np.array(1)
    half = x[:, : length // 2 + 1].copy()
    for actual, expected in [
        (run_op("DFT", x, None, axis), parts(np.fft.fft(z, axis=1), dtype)),
        (run_op("DFT", x, opset=17, inverse=1), parts(np.fft.ifft(z, axis=1), dtype)),
        (run_op("DFT", x[..., :1].copy(), None, axis, onesided=1), parts(np.fft.rfft(z.real, axis=1), dtype)),
        (
            run_op("DFT", half, np.array(length), axis, onesided=1, inverse=1),
            np.fft.irfft(z, length, axis=1)[..., None].astype(dtype),
        ),
    ]:
        assert_close(actual, expected, tolerance)


@pytest.mark.parametrize("length", [5, 16])
def test_the_length_cuts_or_pads_the_signal(length):
    x = normal(2, 9, 1)
    assert_close(run_op("DFT", x, np.array(length)), parts(np.fft.fft(x[..., 0], length), np.float32))


@pytest.mark.parametrize("shape", [(2, 1000), (2, 1000, 1)])
@pytest.mark.parametrize(("length", "step"), [(20, 5), (400, 160), (1000, 7)])
def test_stft_transforms_each_windowed_frame(shape, length, step):
    x, window = normal(*shape), normal(length)
    frames = np.lib.stride_tricks.sliding_window_view(x.reshape(2, -1), length, 1)[:, ::step]
    actual = run_op("STFT", x, np.array(step), window, np.array(length))
    assert_close(actual, parts(np.fft.rfft(frames * window), np.float32))
    assert not actual[:, :, -1, 1].any()
    np.testing.assert_allclose(actual[:, :, 0, 1], np.maximum(-actual[:, :, 0, 0], 0) * 1e-15, rtol=1e-6)


def test_stft_takes_complex_signals():
    x = normal(1, 12, 2)
    frames = (x[..., 0] + 1j * x[..., 1]).reshape(1, 2, 6)
    assert_close(run_op("STFT", x, np.array(6), None, np.array(6), onesided=0), parts(np.fft.fft(frames), np.float32))


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows_match_onnx_runtime(op, periodic):
    assert_matches_ort(*single(op, np.array(33), periodic=periodic))


def mel_inputs(upper):
    return np.array(80), np.array(400), np.array(16000), np.float32(20), np.float32(upper)


def test_mel_weights_match_onnx_runtime():
    assert_matches_ort(*single("MelWeightMatrix", *mel_inputs(7600)))


def test_an_empty_batch_has_an_empty_transform():
    assert run_op("DFT", normal(0, 4, 1)).shape == (0, 4, 2)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("DFT", (normal(1, 4, 3),), "last axis"),
        ("DFT", (normal(1, 4, 1), np.array(0)), "dft_length is 0"),
        ("DFT", (normal(1, 4, 1), None, np.array(-1)), "axis -1"),
        ("STFT", (normal(1, 4), np.array(0)), "frame_step is 0"),
        ("STFT", (normal(1, 4), np.array(1), normal(5)), "no frame of 5"),
        ("STFT", (normal(1, 9), np.array(1), normal(5), np.array(4)), "differ"),
        ("HannWindow", (np.array(-1),), "size is -1"),
        ("MelWeightMatrix", mel_inputs(20000), "edges"),
    ],
)
def test_bad_sizes_are_errors(op, inputs, message):
    with pytest.raises(whimbrel.InvalidArgument, match=message):
        run_op(op, *inputs)


@pytest.mark.parametrize("level", [-0.02944175, -1.0, 0.3])
def test_the_phase_of_a_steady_signal_is_finite_as_exporters_spell_it(level):
    f = Formula(17)
    window = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(20) / 20)).astype(np.float32)
    spectrum = f.STFT("x", np.int64(5), window, np.int64(20))
    real, imaginary = (f.Gather(spectrum, np.int64(part), axis=3) for part in (0, 1))
    angle = f.Atan(f.Div(imaginary, real))
    turned = f.Where(f.Greater(imaginary, 0.0), f.Add(angle, np.pi), f.Sub(angle, np.pi))
    feeds = {"x": np.full((1, 60), level, np.float32)}
    (phase,) = run(f.model(feeds, f.Where(f.Less(real, 0.0), turned, angle)), feeds)
    assert np.isfinite(phase).all()
    np.testing.assert_allclose(phase[..., 0], np.angle(level), atol=1e-6)
