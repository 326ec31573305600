"""Single layers at ordinary sizes. A model is only as fast as the worst of its layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn, rand, randint, randn
from torch.nn import functional as F
from torch.nn.functional import scaled_dot_product_attention as attend


@dataclass
class Layer:
    function: Callable[..., Any]
    inputs: list[Tensor]
    bounds: dict[int, int] | None = None  # of the first input's dynamic axes


def distinct(*shape: int) -> Tensor:
    """Values in (-4, 4) without ties, so that only one set of indices is right."""
    count = torch.Size(shape).numel()
    return (torch.randperm(count) * (8 / count) - 4).view(shape)


def image() -> Tensor:
    return randn(1, 64, 56, 56)


def rows() -> Tensor:
    return distinct(64, 4096)


def encoder() -> nn.Module:
    return nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)


def boxes(count: int, side: float) -> Tensor:
    corner = rand(count, 2) * 600
    return torch.cat([corner, corner + side * (0.5 + rand(count, 2))], 1)


def nms(corners: Tensor, scores: Tensor) -> Any:
    import torchvision

    return torchvision.ops.nms(corners, scores, 0.45)


def roi_align(features: Tensor, corners: Tensor) -> Any:
    import torchvision

    return torchvision.ops.roi_align(features, [corners], 7, 1 / 16, 2)


def focus(x: Tensor) -> Tensor:
    return torch.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)


def box_distances(x: Tensor) -> Tensor:
    """The expectation over 16 bins for each side of a box."""
    return (x.view(1, 4, 16, -1).softmax(2) * torch.arange(16.0).view(16, 1)).sum(2)


def pyramid_pooling(x: Tensor) -> Tensor:
    return torch.cat([x, *(F.max_pool2d(x, taps, 1, taps // 2) for taps in (5, 9, 13))], 1)


def heat_map_peaks(x: Tensor) -> Any:
    return (x * (F.max_pool2d(x, 3, 1, 1) == x)).flatten(1).topk(100)


def shifted_windows(x: Tensor) -> Tensor:
    return x.roll((-3, -3), (1, 2)).view(1, 8, 7, 8, 7, -1).transpose(2, 3).reshape(64, 49, -1)


def sliding_attention(x: Tensor) -> Tensor:
    position = torch.arange(x.shape[-2])
    distance = position[:, None] - position
    return attend(x, x, x, (distance >= 0) & (distance < 256))


def interactions(x: Tensor) -> Tensor:
    row, column = torch.tril_indices(27, 27, -1)
    return torch.bmm(x, x.transpose(1, 2))[:, row, column]


def nucleus(x: Tensor) -> Any:
    weights, order = x.sort(descending=True)
    return weights.softmax(-1).cumsum(-1), order


COMMON: dict[str, Callable[[], Layer]] = {
    "conv_odd_channels": lambda: Layer(nn.Conv2d(37, 51, 3, padding=1), [randn(1, 37, 45, 45)]),
    "conv_to_one_channel": lambda: Layer(nn.Conv2d(64, 1, 3, padding=1), [image()]),
    "conv_to_rgb": lambda: Layer(nn.Conv2d(32, 3, 9, padding=4), [randn(1, 32, 96, 96)]),
    "conv_gaussian_blur": lambda: Layer(
        nn.Conv2d(3, 3, 11, padding=5, groups=3), [randn(1, 3, 224, 224)]
    ),
    "conv_groups_of_4": lambda: Layer(
        nn.Conv2d(128, 128, 3, padding=1, groups=32), [randn(1, 128, 56, 56)]
    ),
    "conv_depth_multiplier": lambda: Layer(nn.Conv2d(64, 128, 3, padding=1, groups=64), [image()]),
    "conv_dilated": lambda: Layer(nn.Conv2d(64, 64, 3, padding=12, dilation=12), [image()]),
    "conv_aspp": lambda: Layer(
        nn.Conv2d(320, 256, 3, padding=24, dilation=24), [randn(1, 320, 33, 33)]
    ),
    "conv_batch_8": lambda: Layer(nn.Conv2d(128, 128, 3, padding=1), [randn(8, 128, 14, 14)]),
    "conv_static": lambda: Layer(nn.Conv2d(64, 64, 3, padding=1), [image()]),
    "conv_dynamic": lambda: Layer(nn.Conv2d(64, 64, 3, padding=1), [image()], {2: 512, 3: 512}),
    "conv1d_fir": lambda: Layer(nn.Conv1d(1, 1, 255), [randn(1, 1, 48000)]),
    "conv1d_depthwise_31": lambda: Layer(
        nn.Conv1d(256, 256, 31, padding=15, groups=256), [randn(1, 256, 400)]
    ),
    "conv3d": lambda: Layer(nn.Conv3d(16, 32, 3, padding=1), [randn(1, 16, 16, 28, 28)]),
    "transposed_k3_s2": lambda: Layer(nn.ConvTranspose2d(64, 32, 3, 2, 1, 1), [image()]),
    "transposed_depthwise": lambda: Layer(
        nn.ConvTranspose2d(64, 64, 4, 2, 1, groups=64), [image()]
    ),
    "transposed_1d_to_wave": lambda: Layer(
        nn.ConvTranspose1d(256, 1, 16, 8), [randn(1, 256, 2000)]
    ),
    "lstm": lambda: Layer(nn.LSTM(128, 256, 2), [randn(100, 1, 128)]),
    "lstm_batch_16": lambda: Layer(nn.LSTM(128, 128, bidirectional=True), [randn(50, 16, 128)]),
    "gru_dynamic": lambda: Layer(nn.GRU(64, 128), [randn(200, 1, 64)], {0: 1000}),
    "bmm_tiny": lambda: Layer(torch.bmm, [randn(4096, 4, 4), randn(4096, 4, 4)]),
    "bmm": lambda: Layer(torch.bmm, [randn(12, 197, 64), randn(12, 64, 197)]),
    "matmul_1024": lambda: Layer(torch.mm, [randn(1024, 1024), randn(1024, 1024)]),
    "matmul_2048": lambda: Layer(torch.mm, [randn(256, 2048), randn(2048, 2048)]),
    "matmul_1000": lambda: Layer(torch.mm, [randn(1000, 1000), randn(1000, 1000)]),
    "matrix_vector": lambda: Layer(torch.mv, [randn(2048, 2048), randn(2048)]),
    "linear_dynamic_one_row": lambda: Layer(nn.Linear(1024, 1024), [randn(1, 1024)], {0: 512}),
    "attention_2048": lambda: Layer(lambda x: attend(x, x, x), [randn(1, 4, 2048, 64)]),
    "attention_causal_2048": lambda: Layer(
        lambda x: attend(x, x, x, is_causal=True), [randn(1, 4, 2048, 64)]
    ),
    "attention_one_query": lambda: Layer(
        lambda q, k: attend(q, k, k), [randn(1, 8, 1, 64), randn(1, 8, 2048, 64)]
    ),
    "encoder_static": lambda: Layer(encoder(), [randn(2, 50, 256)]),
    "encoder_dynamic": lambda: Layer(encoder(), [randn(2, 50, 256)], {0: 8, 1: 512}),
    "sort": lambda: Layer(torch.sort, [rows()]),
    "topk_5": lambda: Layer(lambda x: x.topk(5), [distinct(1, 50000)]),
    "topk_router": lambda: Layer(lambda x: x.topk(2), [distinct(512, 64)]),
    "topk_detections": lambda: Layer(lambda x: x.exp().flatten().topk(300), [distinct(8400, 80)]),
    "median": lambda: Layer(lambda x: x.median(-1), [rows()]),
    "unique": lambda: Layer(torch.unique, [randint(1000, (50000,))]),
    "argmax_channels": lambda: Layer(lambda x: x.argmax(1), [randn(1, 21, 256, 256)]),
    "argmax_rows": lambda: Layer(lambda x: x.argmax(1), [rows()]),
    "softmax_channels": lambda: Layer(lambda x: x.softmax(1), [randn(1, 21, 128, 128)]),
    "cumsum_rows": lambda: Layer(lambda x: x.cumsum(1), [rows()]),
    "cumsum_columns": lambda: Layer(lambda x: x.cumsum(0), [rows()]),
    "nearest_x2": lambda: Layer(nn.Upsample(scale_factor=2), [image()]),
    "bilinear_x2": lambda: Layer(nn.Upsample(scale_factor=2, mode="bilinear"), [image()]),
    "bilinear_x2_dynamic": lambda: Layer(
        nn.Upsample(scale_factor=2, mode="bilinear"), [image()], {2: 512, 3: 512}
    ),
    "bicubic": lambda: Layer(nn.Upsample((300, 300), mode="bicubic"), [randn(1, 3, 224, 224)]),
    "antialiased": lambda: Layer(
        lambda x: F.interpolate(x, 224, mode="bilinear", antialias=True), [randn(1, 3, 720, 1280)]
    ),
    "grid_sample": lambda: Layer(
        lambda x, g: F.grid_sample(x, g, align_corners=False),
        [image(), torch.rand(1, 56, 56, 2) * 2 - 1],
    ),
    "pixel_shuffle": lambda: Layer(nn.PixelShuffle(2), [image()]),
    "max_pool": lambda: Layer(nn.MaxPool2d(3, 2, 1), [image()]),
    "max_pool_13": lambda: Layer(nn.MaxPool2d(13, 1, 6), [randn(1, 256, 20, 20)]),
    "adaptive_pool": lambda: Layer(nn.AdaptiveAvgPool2d(6), [image()]),
    "group_norm": lambda: Layer(nn.GroupNorm(8, 64), [image()]),
    "embedding_bag": lambda: Layer(nn.EmbeddingBag(20000, 64), [randint(20000, (256, 40))]),
    "embedding_bag_offsets": lambda: Layer(
        nn.EmbeddingBag(20000, 64), [randint(20000, (10240,)), torch.arange(256) * 40]
    ),
    "index_add": lambda: Layer(
        lambda x, i: x.new_zeros(2000, 64).index_add(0, i, x),
        [randn(10000, 64), randint(2000, (10000,))],
    ),
    "fold": lambda: Layer(nn.Fold(56, 3, padding=1), [randn(1, 144, 3136)]),
    "cdist": lambda: Layer(torch.cdist, [randn(500, 128), randn(500, 128)]),
    "stft_400": lambda: Layer(
        lambda x: x.stft(400, 160, window=torch.hann_window(400), return_complex=True).abs(),
        [randn(48000)],
    ),
    "rfft_prime": lambda: Layer(lambda x: torch.fft.rfft(x).abs(), [randn(16, 4099)]),
    "rfft2": lambda: Layer(lambda x: torch.fft.rfft2(x).abs(), [image()]),
}

DETECTORS: dict[str, Callable[[], Layer]] = {
    "nms": lambda: Layer(nms, [boxes(3000, 150), distinct(3000)]),
    "roi_align": lambda: Layer(roi_align, [randn(1, 256, 50, 50), boxes(100, 120)]),
    "focus": lambda: Layer(focus, [randn(1, 3, 640, 640)]),
    "stem_6x6": lambda: Layer(nn.Conv2d(3, 32, 6, 2, 2), [randn(1, 3, 320, 320)]),
    "box_distances": lambda: Layer(box_distances, [randn(1, 64, 8400)]),
    "best_class": lambda: Layer(lambda x: x.max(-1), [distinct(8400, 80)]),
    "pyramid_pooling": lambda: Layer(pyramid_pooling, [randn(1, 256, 20, 20)]),
    "heat_map_peaks": lambda: Layer(heat_map_peaks, [distinct(1, 80, 64, 64)]),
    "threshold": lambda: Layer(lambda x: x[x[:, 4] > 2], [randn(25200, 85)]),
    "deformable_sampling": lambda: Layer(
        lambda x, g: F.grid_sample(x, g, align_corners=False),
        [randn(8, 32, 40, 40), rand(8, 300, 4, 2) * 2 - 1],
    ),
}

VOCODERS: dict[str, Callable[[], Layer]] = {
    "upsample_by_8": lambda: Layer(nn.ConvTranspose1d(256, 128, 16, 8, 4), [randn(1, 256, 200)]),
    "upsample_by_2": lambda: Layer(nn.ConvTranspose1d(64, 32, 4, 2, 1), [randn(1, 64, 8000)]),
    "conv1d_dilated_11": lambda: Layer(
        nn.Conv1d(64, 64, 11, padding=25, dilation=5), [randn(1, 64, 4000)]
    ),
    "conv1d_to_wave": lambda: Layer(nn.Conv1d(32, 1, 7, padding=3), [randn(1, 32, 24000)]),
    "conv1d_reflected": lambda: Layer(
        nn.Conv1d(80, 256, 7, padding=3, padding_mode="reflect"), [randn(1, 80, 200)]
    ),
    "low_pass_by_2": lambda: Layer(nn.Conv1d(96, 96, 12, 2, groups=96), [randn(1, 96, 8000)]),
    "snake": lambda: Layer(
        lambda x, a: x + (a * x).sin() ** 2 / a, [randn(1, 96, 4000), rand(96, 1) + 1]
    ),
    "linear_x64": lambda: Layer(nn.Upsample(scale_factor=64, mode="linear"), [randn(1, 9, 500)]),
    "phase": lambda: Layer(lambda x: x.cumsum(1).sin(), [rand(1, 24000, 9) / 1000]),
    "istft": lambda: Layer(
        lambda x: torch.istft(torch.view_as_complex(x), 1024, 256, window=torch.hann_window(1024)),
        [randn(513, 200, 2)],
    ),
}

SEGMENTERS: dict[str, Callable[[], Layer]] = {
    "bilinear_x8": lambda: Layer(
        nn.Upsample(scale_factor=8, mode="bilinear"), [randn(1, 21, 40, 40)]
    ),
    "bilinear_aligned": lambda: Layer(nn.UpsamplingBilinear2d(129), [randn(1, 64, 33, 33)]),
    "bilinear_down": lambda: Layer(
        nn.Upsample((256, 256), mode="bilinear"), [randn(1, 3, 720, 1280)]
    ),
    "nearest_odd": lambda: Layer(nn.Upsample((100, 100)), [image()]),
    "trilinear": lambda: Layer(
        nn.Upsample(scale_factor=2, mode="trilinear"), [randn(1, 8, 16, 32, 32)]
    ),
    "transposed_k2_s2": lambda: Layer(nn.ConvTranspose2d(128, 64, 2, 2), [randn(1, 128, 32, 32)]),
    "depthwise_dilated": lambda: Layer(
        nn.Conv2d(256, 256, 3, 1, 12, 12, 256), [randn(1, 256, 33, 33)]
    ),
    "average_pool_31": lambda: Layer(nn.AvgPool2d(31, 1, 15), [randn(1, 1, 352, 352)]),
    "max_pool_indices": lambda: Layer(nn.MaxPool2d(2, return_indices=True), [image()]),
    "instance_norm_3d": lambda: Layer(
        nn.InstanceNorm3d(16, affine=True), [randn(1, 16, 32, 32, 32)]
    ),
    "shifted_windows": lambda: Layer(shifted_windows, [randn(1, 56, 56, 96)]),
    "mask_logits": lambda: Layer(
        lambda q, x: torch.einsum("qc,chw->qhw", q, x), [randn(100, 256), randn(256, 64, 64)]
    ),
    "median_filter": lambda: Layer(
        lambda x: x.unfold(-1, 7, 1).median(-1).values, [randn(16, 1500)]
    ),
    "quantile": lambda: Layer(lambda x: x.quantile(0.99), [randn(256, 256)]),
}

RECOMMENDERS: dict[str, Callable[[], Layer]] = {
    "embedding": lambda: Layer(nn.Embedding(50000, 16), [randint(50000, (512, 26))]),
    "interactions": lambda: Layer(interactions, [randn(128, 27, 16)]),
    "factorization_machine": lambda: Layer(
        lambda x: (x.sum(1) ** 2 - (x**2).sum(1)).sum(1), [randn(512, 39, 10)]
    ),
    "retrieval": lambda: Layer(
        lambda q, items: (q @ items.T).topk(100).values, [randn(8, 64), randn(20000, 64)]
    ),
    "seen_items": lambda: Layer(torch.isin, [randint(50000, (20000,)), randint(50000, (2000,))]),
    "bucketize": lambda: Layer(
        lambda x: torch.bucketize(x, torch.linspace(-3, 3, 100)), [randn(512, 100)]
    ),
    "cosine_similarity": lambda: Layer(F.cosine_similarity, [randn(1, 128), randn(5000, 128)]),
    "unique_inverse": lambda: Layer(
        lambda x: x.unique(return_inverse=True, return_counts=True), [randint(10**9, (20000,))]
    ),
    "nucleus": lambda: Layer(nucleus, [distinct(1, 32000)]),
    "sliding_attention": lambda: Layer(sliding_attention, [randn(1, 4, 2048, 64)]),
}

SHAPES: dict[str, Callable[[], Layer]] = {
    "rfft_512": lambda: Layer(lambda x: torch.view_as_real(torch.fft.rfft(x)), [randn(400, 512)]),
    "irfft_512": lambda: Layer(
        lambda x: torch.fft.irfft(torch.view_as_complex(x)), [randn(400, 257, 2)]
    ),
    "sort_short": lambda: Layer(torch.sort, [distinct(2000, 50)]),
    "neighbours": lambda: Layer(lambda x: x.topk(20, largest=False), [distinct(512, 1024)]),
    "sum_columns": lambda: Layer(lambda x: x.sum(0), [randn(2048, 1024)]),
    "vector_matrix": lambda: Layer(torch.mm, [randn(1, 2048), randn(2048, 2048)]),
    "matmul_tall": lambda: Layer(lambda a, b: a.T @ b, [randn(4096, 64), randn(4096, 64)]),
    "matmul_ragged": lambda: Layer(torch.mm, [randn(300, 777), randn(777, 1501)]),
    "transposed_k4_s2": lambda: Layer(nn.ConvTranspose2d(256, 128, 4, 2, 1), [randn(1, 256, 8, 8)]),
    "conv_dynamic_batch": lambda: Layer(
        nn.Conv2d(128, 128, 3, padding=1), [randn(1, 128, 14, 14)], {0: 64}
    ),
    "nearest_dynamic": lambda: Layer(
        nn.Upsample(scale_factor=2), [randn(1, 128, 20, 20)], {2: 128, 3: 128}
    ),
    "max_pool_dynamic": lambda: Layer(nn.MaxPool2d(2), [image()], {2: 512, 3: 512}),
}

LAYER_GROUPS = {
    "common": COMMON,
    "detectors": DETECTORS,
    "vocoders": VOCODERS,
    "segmenters": SEGMENTERS,
    "recommenders": RECOMMENDERS,
    "shapes": SHAPES,
}
LAYERS = {name: make for group in LAYER_GROUPS.values() for name, make in group.items()}
