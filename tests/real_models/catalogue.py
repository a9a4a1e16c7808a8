"""Which real models there are, and where each comes from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    repository: str
    file: str


@dataclass(frozen=True)
class Export:
    recipe: str
    arguments: tuple[str, ...]
    file: str = "model.onnx"


@dataclass(frozen=True)
class RealModel:
    name: str
    source: Download | Export
    has_random_operators: bool = False


def optimum_export(repository, task, file="model.onnx"):
    return Export("export_transformers.py", (repository, task), file)


MODELS: dict[str, RealModel] = {
    model.name: model
    for model in [
        RealModel("minilm", Download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
        RealModel("minilm-quantised", Download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")),
        RealModel("minilm-fp16", Export("convert_to_float16.py", ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))),
        RealModel(
            "piper",
            Download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
            has_random_operators=True,
        ),
        # Kokoro adds random noise in PyTorch, but this export has no random operator left.
        RealModel("kokoro", Download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")),
        RealModel("sklearn-text", Export("export_sklearn.py", ("text",))),
        RealModel("sklearn-forest", Export("export_sklearn.py", ("forest",))),
        RealModel("resnet-50", optimum_export("microsoft/resnet-50", "image-classification")),
        RealModel("distilgpt2", optimum_export("distilbert/distilgpt2", "text-generation-with-past")),
        RealModel(
            "whisper-encoder",
            optimum_export("openai/whisper-tiny", "automatic-speech-recognition", "encoder_model.onnx"),
        ),
    ]
}
