"""piper-tts with a voice from the Hugging Face hub. Its model draws the noise and the length of the speech."""

from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_MODEL, _CONFIG = (hf_hub_download("rhasspy/piper-voices", _VOICE + ending) for ending in ("", ".json"))


def make(config=None):
    voice = PiperVoice.load(_MODEL, _CONFIG)
    return lambda text: [chunk.audio_int16_bytes for chunk in voice.synthesize(text, config)]


def make_without_noise():
    """For plain threads, which can compare only what repeats."""
    return make(SynthesisConfig(noise_scale=0, noise_w_scale=0))


def samples():
    yield from ("Yes.", "A race.", "Not now.")
