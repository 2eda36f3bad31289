import io
import wave

import numpy as np
import pytest

from asynclog import AsynclogWarning
from tests.support.logs import samples_of

PCM = [0, 100, -20000, 30000]
STEREO = np.array([PCM, PCM[::-1]], np.int16)


@pytest.fixture
def heard(written):
    def hear(audio, **options):
        value = written("audio", audio, sample_rate=8000, **options).audio
        rate, samples = samples_of(value.encoded_audio_string)
        assert (rate, value.sample_rate, value.content_type) == (8000, 8000, "audio/wav")
        assert (value.length_frames, value.num_channels) == samples.shape
        return samples.T.tolist()

    return hear


def test_the_shorter_axis_is_the_channels(heard):
    assert heard(STEREO[0]) == heard(STEREO[:1]) == heard(STEREO[:1].T) == [PCM]
    assert heard(STEREO) == heard(STEREO.T) == STEREO.tolist()


def test_layout_settles_a_tie(heard):
    assert heard([[1, 2], [3, 4]], layout="CN") == [[1, 2], [3, 4]]
    assert heard([[1, 2], [3, 4]], layout="NC") == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("audio", "expected"),
    [
        (PCM, PCM),
        (np.array(PCM, np.int64), PCM),
        (np.array(PCM, ">i2"), PCM),
        (np.array(PCM, np.int32) << 16, PCM),
        (np.array([0, 128, 255], np.uint8), [-32768, 0, 32512]),
        (np.array([-128, 1], np.int8), [-32768, 256]),
        (np.array([0, 32768], np.uint16), [-32768, 0]),
        (np.array([-1, 0, 0.25, 1], np.float16), [-32767, 0, 8192, 32767]),
        (np.array([-1, 0, 0.25, 1], ">f8"), [-32767, 0, 8192, 32767]),
        (np.array(PCM * 50_000, np.float32) / 32767, PCM * 50_000),
    ],
)
def test_sample_values(heard, audio, expected):
    original = np.array(audio)
    assert heard(audio) == [expected]
    np.testing.assert_array_equal(audio, original)


@pytest.mark.parametrize(
    ("audio", "expected"),
    [([3.0, np.nan, -np.inf], [32767, 0, -32767]), ([40000, -40000], [32767, -32768])],
)
def test_samples_out_of_range_are_clipped_with_one_warning(heard, audio, expected):
    with pytest.warns(AsynclogWarning, match="clipped") as caught:
        assert heard(audio) == heard(audio) == [expected]
    assert len(caught) == 1


def wav_file():
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((2, 3, 22050, 0, "NONE", ""))
        wav.writeframes(bytes(60))
    return file.getvalue()


def test_a_wav_file_needs_no_rate(written):
    audio = written("audio", wav_file()).audio
    assert (audio.sample_rate, audio.num_channels, audio.length_frames) == (22050, 2, 10)
    assert audio.encoded_audio_string == wav_file()


@pytest.mark.parametrize(
    ("audio", "options", "cause"),
    [
        (PCM, {"sample_rate": None}, "need sample_rate"),
        (PCM, {"sample_rate": 0}, "whole Hz"),
        (PCM, {"sample_rate": 44.1}, "whole Hz"),
        (PCM, {"layout": "HW"}, "layout="),
        (np.zeros((2, 2)), {}, "ambiguous"),
        (np.zeros((50, 900)), {}, "50 channels"),
        (np.zeros((1, 2, 9)), {}, "1 or 2 axes"),
        ([], {}, "some samples"),
        ([True], {}, "booleans"),
        (b"ID3 an mp3 file", {}, "not a usable WAV"),
        (wav_file()[:30], {}, "not a usable WAV"),
        (wav_file(), {}, "the WAV file says 22050"),
    ],
)
def test_bad_input_is_refused(refused, audio, options, cause):
    refused("audio", audio, cause, **{"sample_rate": 8000, **options})
