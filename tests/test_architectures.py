import numpy as np
import pytest
import torch
from harness import soyops
from torch.nn import functional

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.errors import InputError
from soyops.core.images import DecodedImage
from soyops.inference.processing import Processing, detect
from soyops.inference.runtimes import open_runtime
from soyops.models.architectures import ARCHITECTURES
from soyops.models.catalogue import build_network, count_gflops, count_parameters
from soyops.models.losses import complete_iou
from soyops.models.network import DecodingNetwork, Targets
from soyops.models.v5.attention import average_pool
from soyops.training.batches import stack_views
from soyops.training.objective import Objective
from soyops.training.onnx_export import export_onnx
from soyops.training.optimiser import Optimiser
from soyops.training.settings import TrainingSettings
from soyops.training.transforms import View
from soyops.training.validation import TorchRuntime

# Classes, parameters and GFLOPs.
SIZES = {
    "sprout": (3, 1_276_311, 3.66),
    "sprout-large": (3, 24_854_727, 73.17),
    "yolov5nu": (4, 2_509_228, 7.07),
    "yolov5su": (4, 9_123_724, 23.83),
    "yolov5mu": (4, 25_067_436, 64.0),
    "yolov5su-faster": (4, 7_893_196, 20.70),
    "fei-yolo": (4, 7_912_956, 21.11),
    "yolov5n": (7, 1_773_388, 4.15),
    "yolov5n-csppc": (7, 1_268_524, 2.87),
    "yolov5n-ghost": (7, 1_475_708, 3.58),
    "swim-t": (7, 970_844, 2.30),
    "swim-s": (7, 970_850, 2.30),
    "swim-m": (7, 970_854, 2.30),
    "swim": (7, 970_854, 2.30),
    "swim-a": (7, 970_870, 2.30),
}


def noise(*shape):
    return np.random.default_rng(0).integers(0, 255, shape, np.uint8)


def squares(random, side=64):
    """A red and a green rectangle, one in each half."""
    pixels, xyxy, class_ids = np.full((side, side, 3), 90, np.uint8), [], random.permutation(2)
    for half, class_id in enumerate(class_ids):
        width, height = random.integers(14, 28, 2)
        left, top = half * side // 2 + random.integers(side // 2 - width), random.integers(side - height)
        pixels[top : top + height, left : left + width, class_id] = 250
        xyxy.append([left, top, left + width, top + height])
    return View(pixels, Boxes(xyxy, class_ids))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_contract(arch, tmp_path):
    class_count, parameters, gflops = SIZES[arch]
    torch.manual_seed(0)
    network = build_network(arch, class_count)
    assert count_parameters(network) == parameters
    assert count_gflops(network) == pytest.approx(gflops, abs=0.05 if gflops == 64 else 0.011)

    # With momentum 1 the norms take this batch's statistics, so that the signal also reaches the head in eval mode.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.ones_(module.weight)  # a ResNet starts each branch at zero, for its first step only
    sizes = [(8, 8), (20, 30), (60, 50), (120, 150)]
    boxes = Boxes([[4, 4, 4 + width, 4 + height] for width, height in sizes], [0, 1, 2, 0])
    pixels, targets = stack_views([View(photo, boxes) for photo in noise(2, 160, 160, 3)])
    sum(network.head.losses(network.train()(pixels), targets).values()).backward()
    assert [name for name, one in network.named_parameters() if one.grad is None or not one.grad.any()] == []

    export_onnx(network, tmp_path / "model.onnx")
    decoding = DecodingNetwork(network).eval()
    wide = noise(3, 96, 192, 3)
    with torch.no_grad():
        # The same size of batch takes the same kernels, so any difference comes from the neighbours.
        together, alone = decoding(torch.tensor(wide)), decoding(torch.tensor(wide[[1, 1, 1]]))
    assert not torch.allclose(together[0][0], together[0][1], atol=0.1)
    for batched, single in zip(together, alone, strict=True):
        assert torch.allclose(batched[1], single[1], atol=1e-5)

    for engine in ("onnxruntime", "openvino"):
        xyxy, scores = open_runtime(tmp_path / "model.onnx", engine, "fp32", parallel=False)(wide[1])
        np.testing.assert_allclose(xyxy, alone[0][0], atol=0.1, rtol=2e-3)
        np.testing.assert_allclose(scores, alone[1][0], atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize(
    ("arch", "inner_iou_ratio", "optimiser"),
    [("sprout", 1, "adamw"), ("yolov5nu", 1, "sgd"), ("yolov5nu", 0.75, "adamw"), ("swim", 1, "adamw")],
)
def test_each_head_and_loss_learns(arch, inner_iou_ratio, optimiser):
    torch.manual_seed(0)
    random, network = np.random.default_rng(0), build_network(arch, 2, inner_iou_ratio=inner_iou_ratio)
    settings = TrainingSettings(batch_size=8, optimiser=optimiser, learning_rate=0.01 if optimiser == "sgd" else 0.006)
    stepper, steps = Optimiser(Objective(network, None, 1, torch.float32), settings, pretrained_backbone=False), 220
    for step in range(steps):
        stepper.step(*stack_views([squares(random) for _ in range(8)]), rate=min((step + 1) / 20, 1 - step / steps))
    overlaps = []
    for pixels, truth in (squares(random) for _ in range(20)):
        found = detect(DecodedImage(pixels, (64, 64)), TorchRuntime(network), Processing(image_size=64), 0.01)[:2]
        overlaps += (
            (pairwise_iou(found, truth) * (found.class_ids[:, None] == truth.class_ids)).max(0, initial=0).tolist()
        )
    assert np.mean(overlaps) > 0.65


@pytest.mark.parametrize("arch", ["sprout", "yolov5nu", "swim"])
def test_ignore_regions_and_empty_photos(arch):
    network, pixels = build_network(arch, 2), noise(64, 64, 3)

    def loss(boxes):
        stacked, targets = stack_views([View(pixels, boxes)] * 2)
        return sum(network.head.losses(network(stacked), targets).values()).item()

    assert 0 < loss(Boxes()) < np.inf
    assert loss(Boxes([[0, 0, 64, 64]], [0], ignore=[True])) == 0


@pytest.mark.parametrize("arch", ["sprout", "fei-yolo", "swim"])
def test_a_step_never_waits_for_the_device(arch):
    """Meta tensors have no values, so they refuse whatever would make a GPU hand one back."""
    objective = Objective(build_network(arch, 2), None, 1, torch.float32).to("meta")
    pixels, targets = stack_views([squares(np.random.default_rng(0))] * 2)
    losses = objective.network.head.losses(
        objective.network(pixels.to("meta")), Targets(*(part.to("meta") for part in targets))
    )
    sum(losses.values()).backward()
    assert all(parameter.grad.is_meta for parameter in objective.parameters())


def test_any_convolutional_timm_backbone_fits_and_a_transformer_is_refused():
    pixels = torch.tensor(noise(1, 64, 96, 3))
    for backbone in ("resnet18", "convnext_atto", "efficientnet_lite0"):
        xyxy, _ = DecodingNetwork(build_network("sprout", 2, backbone)).eval()(pixels)
        assert xyxy.shape == (1, 96 + 24 + 6, 4)
    for backbone, words in [("vit_tiny_patch16_224", "convolutional"), ("oak", "no model called")]:
        with pytest.raises(InputError, match=words):
            build_network("sprout", 2, backbone)


def test_ciou_and_inner_ciou_by_hand():
    square, beside, wide = torch.tensor([[0.0, 0, 4, 4], [2, 0, 6, 4], [-2, 0, 6, 4]])
    assert complete_iou(square, square).item() == pytest.approx(1, abs=1e-6)
    assert complete_iou(square, beside).item() == pytest.approx(8 / 24 - 4 / 52)
    assert complete_iou(square, beside, 0.75).item() == pytest.approx(3 / 15 - 4 / 52)
    aspect = 4 / np.pi**2 * (np.arctan(2) - np.arctan(1)) ** 2
    assert complete_iou(square, wide).item() == pytest.approx(0.5 - aspect**2 / (0.5 + aspect))


@pytest.mark.parametrize(
    ("shape", "size"), [((20, 15), (5, 5)), ((3, 7), (5, 5)), ((5, 5), (18, 3)), ((5, 5), (1, 40))]
)
def test_pooling_by_matrices_is_adaptive_pooling(shape, size):
    features = torch.randn(2, 3, *shape)
    assert torch.allclose(average_pool(features, *size), functional.adaptive_avg_pool2d(features, size), atol=1e-6)


def test_anchors_are_refitted_only_when_boxes_cannot_match():
    head = build_network("swim", 1).head
    stock = head.anchors_wh.clone()
    assert head.adapt_to(np.full((50, 2), 30.0), 640) is None
    assert torch.equal(head.anchors_wh, stock)
    needles = np.random.default_rng(0).uniform((2, 150), (4, 400), (50, 2))
    assert "100% of the boxes" in head.adapt_to(needles, 640)
    assert (head.anchors_wh[..., 0] < 4).all()


@pytest.mark.parametrize(("image_size", "gain"), [(320, 1), (640, 1), (1280, 4)])
def test_the_objectness_gain_follows_the_photo_and_not_the_crop(image_size, gain):
    head = build_network("swim", 1).head
    head.adapt_to(np.full((50, 2), 30.0), image_size)
    _, no_objects = stack_views([View(noise(64, 64, 3), Boxes())])
    for crop_size in (64, 256):
        undecided = [torch.zeros(1, 18, crop_size // stride, crop_size // stride) for stride in (8, 16, 32)]
        assert head.losses(undecided, no_objects)["objectness"].item() == pytest.approx(gain * 5.4 * np.log(2))


def test_the_command_lists_them_all(tmp_path):
    outcome = soyops(tmp_path, "architectures", "--classes", 7, "--json")
    assert outcome.stderr == ""
    listed = outcome.json
    assert [one["name"] for one in listed] == list(SIZES)
    assert {"name": "swim-t", "parameters": 970_844, "gflops": pytest.approx(2.30, abs=0.01)} in listed
