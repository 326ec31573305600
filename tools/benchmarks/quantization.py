"""Prints the size and error of each quantization mode, for three models with trained weights.

With --time it also prints each one's median time on one thread. The two pretrained models are
downloaded from Hugging Face.
"""

import argparse
import dataclasses
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import skimage.data
import skimage.io
import timm
import torch
import transformers
from torch.nn import functional

import ingot

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "spoken_word"
MODES = {
    "float32": [],
    "int8": ["--quantize=int8"],
    "int8, integer only": ["--quantize=int8", "--integer-only"],
    "int8-dynamic": ["--quantize=int8-dynamic"],
    "int4-dynamic": ["--quantize=int4-dynamic"],
    "f16 weights": ["--weights=f16"],
    "int8 weights": ["--weights=int8"],
    "int4 weights": ["--weights=int4"],
}
SENTENCES = [
    "The train to the coast leaves from the second platform at a quarter past nine.",
    "Stir the onions over a low flame until they are soft.",
    "Why does my phone lose its charge so quickly in cold weather?",
    "Interest rates were left unchanged for the third month running.",
    "A small brown dog is chasing a ball across the park.",
    "Please reset my password.",
    "The treaty was signed in 1648 and ended thirty years of war.",
    "Photosynthesis turns light, water and carbon dioxide into sugar.",
    "She scored twice in the last ten minutes of the final.",
    "The compiler reported an error on line 41.",
    "We walked along the river until it grew dark.",
    "Take one tablet with water before each meal.",
]

Inputs = tuple[torch.Tensor, ...]


@dataclasses.dataclass
class Subject:
    program: torch.export.ExportedProgram
    calibration: list[Inputs]
    held_out: list[Inputs]
    labels: torch.Tensor | None = None


def crops(*names: str) -> list[Inputs]:
    """The middle and two corners of each photograph, normalised as for ImageNet."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    found: list[Inputs] = []
    for name in names:
        pixels = torch.tensor(skimage.io.imread(Path(skimage.data.data_dir) / name)) / 255
        image = torch.atleast_3d(pixels).expand(-1, -1, 3).permute(2, 0, 1)[None]
        image = (functional.interpolate(image, (288, 288), mode="area") - mean) / deviation
        found += [(image[..., at : at + 224, at : at + 224].contiguous(),) for at in (0, 32, 64)]
    return found


def resnet18() -> Subject:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    calibration = crops("astronaut.png", "rocket.jpg", "motorcycle_left.png", "coins.png")
    held_out = crops("chelsea.png", "coffee.png", "camera.png", "clock_motion.png")
    return Subject(torch.export.export(model, calibration[0]), calibration, held_out)


class SentenceEmbedding(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.encoder(tokens, mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum()


def minilm() -> Subject:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    text = transformers.AutoTokenizer.from_pretrained(name)(
        SENTENCES, padding="max_length", max_length=32, return_tensors="pt"
    )
    inputs = list(zip(text["input_ids"].split(1), text["attention_mask"].split(1), strict=True))
    samples: list[Inputs] = [(tokens.clone(), mask.clone()) for tokens, mask in inputs]
    program = torch.export.export(SentenceEmbedding(name).eval(), samples[0])
    return Subject(program, samples[:6], samples[6:])


def spoken_word() -> Subject:
    sys.path.append(str(EXAMPLE))
    import speech

    calibration, _ = speech.make_clips(speech.TRAINING_VOICES[:4], takes=1)
    held_out, labels = speech.make_clips(speech.HELD_OUT_VOICES, takes=5)
    program = torch.export.load(EXAMPLE / "words.pt2")
    return Subject(
        program, [(x[None],) for x in calibration], [(x[None],) for x in held_out], labels
    )


def median_milliseconds(libraries: list[ingot.Library], inputs: Inputs) -> list[float]:
    """They take turns, so that all meet the same noise."""
    times: list[list[float]] = [[] for _ in libraries]
    for _ in range(15):
        for library, taken in zip(libraries, times, strict=True):
            library(*inputs)  # brings it back into the caches
            start = time.perf_counter()
            library(*inputs)
            taken.append(time.perf_counter() - start)
    return [1e3 * statistics.median(taken) for taken in times]


def print_rows(name: str, subject: Subject, path: Path, modes: list[str], timed: bool) -> None:
    torch.export.save(subject.program, path)
    eager = subject.program.module()
    want = torch.cat([eager(*inputs) for inputs in subject.held_out])
    libraries, rows = [], []
    for mode in modes:
        samples = subject.calibration if "--quantize=int8" in MODES[mode] else None
        library = ingot.compile(path, calibration=samples, flags=MODES[mode])
        got = torch.cat([library(*inputs) for inputs in subject.held_out])
        cosines = functional.cosine_similarity(got, want)
        cells = [name, mode, f"{library.report['memory']['weight_bytes'] / 1e3:,.0f}"]
        if subject.labels is None:
            cells.append(f"cosine {cosines.mean():.4f}, at worst {cosines.min():.4f}")
        else:
            cells.append(f"{(got.argmax(1) == subject.labels).sum()} of {len(got)} right")
        libraries.append(library)
        rows.append(cells)
    times = median_milliseconds(libraries, subject.held_out[0]) if timed else []
    for cells, milliseconds in zip(rows, times, strict=False):
        cells.append(f"{milliseconds:.2f}")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    subjects: dict[str, Callable[[], Subject]] = {
        make.__name__: make for make in (resnet18, minilm, spoken_word)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=subjects, default=list(subjects))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    print("| Model | Mode | Weights, kB | Against float |" + " ms |" * options.time)
    print("|---" * (4 + options.time) + "|")
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            path = Path(folder) / "model.pt2"
            print_rows(name, subjects[name](), path, options.modes, options.time)


if __name__ == "__main__":
    main()
