import pytest
import torch
from helpers import build, model_config, random_ground_truth
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.task_modules import DynamicSoftLabelAssigner
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch.utils._python_dispatch import TorchDispatchMode

from mmrtad.models.box_batch import IGNORED, BoxBatch
from mmrtad.models.dense_heads.shared_head import SharedHead
from mmrtad.models.task_modules.assigner import BatchedSoftLabelAssigner

STRIDES = (8, 16, 32)


def head_outputs(images, size, num_classes=3):
    logits = [torch.randn(images, num_classes, size // s, size // s) * 2 - 2 for s in STRIDES]
    distances = [torch.rand(images, 4, size // s, size // s) * 4 for s in STRIDES]
    return [x.requires_grad_() for x in logits], [x.requires_grad_() for x in distances]


def assign(ground_truth, images=1, size=128, num_classes=3, **options):
    decoded = SharedHead(num_classes).decode(*head_outputs(images, size, num_classes))
    return BatchedSoftLabelAssigner(**options).assign_batch(*decoded, ground_truth), decoded


def assert_agrees_with_stock(ground_truth, assigned, logits, boxes, priors):
    for i in range(len(logits)):
        own = ground_truth[ground_truth.images == i]
        predicted = InstanceData(
            scores=logits[i].detach(), bboxes=boxes[i].detach(), priors=priors[:, [0, 1, 2, 2]]
        )
        stock = DynamicSoftLabelAssigner().assign(
            predicted, InstanceData(bboxes=own.boxes, labels=own.labels)
        )
        positive = stock.gt_inds > 0
        assert torch.equal(assigned.labels[i] < logits.shape[2], positive)
        assert torch.equal(assigned.labels[i][positive], stock.labels[positive])
        assert torch.equal(assigned.boxes[i][positive], own.boxes[stock.gt_inds[positive] - 1])
        torch.testing.assert_close(assigned.quality[i][positive], stock.max_overlaps[positive])


@given(st.integers(0, 999), st.integers(1, 4), st.integers(0, 12), st.sampled_from([500, 2**23]))
def test_assignment_is_stock_mmdets(seed, images, per_image, max_pairs):
    torch.manual_seed(seed)
    ground_truth = random_ground_truth(images, per_image, 128)
    assigned, decoded = assign(ground_truth, images, max_pairs=max_pairs)
    assert_agrees_with_stock(ground_truth, assigned, *decoded)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.largest = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.names.append(str(func))
        self.largest = max(self.largest, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def test_500_boxes_of_200_classes_take_bounded_memory():
    ground_truth = random_ground_truth(1, 500, 160, num_classes=200)
    decoded = SharedHead(200).decode(*head_outputs(1, 160, 200))
    with Operations() as seen:
        assigned = BatchedSoftLabelAssigner(max_pairs=20_000).assign_batch(*decoded, ground_truth)
    assert seen.largest <= decoded[0].numel()  # nothing outgrows the logits
    assert_agrees_with_stock(ground_truth, assigned, *decoded)


@given(st.integers(0, 999), st.integers(0, 8))
def test_losses_and_gradients_are_stock_mmdets(seed, per_image):
    torch.manual_seed(seed)
    cfg = model_config("rtmdet-s")
    cfg.bbox_head.update(in_channels=8, feat_channels=8, train_cfg=cfg.train_cfg)
    ground_truth, (logits, distances) = random_ground_truth(3, per_image, 128), head_outputs(3, 128)
    samples = ground_truth.to_samples(torch.empty(3, 3, 128, 128))
    pixels = [d * stride for d, stride in zip(distances, STRIDES, strict=True)]
    stock = MODELS.build(cfg.bbox_head).loss_by_feat(
        logits, pixels, [s.gt_instances for s in samples], [s.metainfo for s in samples]
    )
    ours = SharedHead(3).loss_by_feat(logits, distances, BoxBatch.from_samples(samples))
    for name, inputs in (("loss_cls", logits), ("loss_bbox", distances)):
        torch.testing.assert_close(ours[name], sum(stock[name]), rtol=1e-4, atol=1e-5)
        gradients = (
            torch.autograd.grad(loss, inputs, retain_graph=True)
            for loss in (ours[name], sum(stock[name]))
        )
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


def test_loss_neither_loops_nor_reads_back():
    counts = set()
    for images, per_image in ((1, 2), (6, 30)):
        # A meta tensor has no values, so anything that would wait for a GPU raises.
        outputs = [[x.to("meta") for x in part] for part in head_outputs(images, 128)]
        ground_truth = BoxBatch(
            *(t.to("meta") for t in vars(random_ground_truth(images, per_image, 128)).values())
        )
        with Operations() as seen:
            SharedHead(3).loss_by_feat(*outputs, ground_truth)
        counts.add(len(seen.names))
    assert len(counts) == 1


def test_box_between_grid_points_takes_its_nearest_priors():
    boxes = torch.tensor([[17.0, 17, 22, 22], [500, 500, 630, 630]])
    ground_truth = BoxBatch(boxes, torch.tensor([0, 1]), torch.tensor([0, 0]))
    assigned, (_, _, priors) = assign(ground_truth, size=640)
    taken = priors[assigned.labels[0] == 0, :2]
    assert len(taken) and ((taken - 19.5).abs() <= 4.5).all()
    assert assigned.quality.isfinite().all()


def test_ignored_region_is_neither_object_nor_background():
    boxes = torch.tensor([[4.0, 4, 60, 124], [70, 20, 120, 100]])
    ground_truth = BoxBatch(boxes, torch.tensor([IGNORED, 1]), torch.tensor([0, 0]))
    logits, distances = head_outputs(1, 128)
    sum(SharedHead(3).loss_by_feat(logits, distances, ground_truth).values()).backward()
    finest = logits[0].grad[0].abs().sum(dim=0)
    assert not finest[1:, 1:8].any()
    assert finest[:, 8:].all() and finest[0].all()


def test_regions_survive_the_round_trip_through_data_samples():
    ground_truth = BoxBatch(
        torch.rand(3, 4), torch.tensor([2, IGNORED, 0]), torch.tensor([0, 0, 2])
    )
    again = BoxBatch.from_samples(ground_truth.to_samples(torch.empty(3, 3, 32, 32)))
    torch.testing.assert_close(vars(again), vars(ground_truth))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_with_huge_boxes_and_logits_is_finite(dtype):
    logits, distances = (
        [(x * 40).detach().to(dtype).requires_grad_() for x in part]
        for part in head_outputs(1, 1280)
    )
    ground_truth = BoxBatch(
        torch.tensor([[0.0, 0, 1280, 1280]]), torch.tensor([1]), torch.tensor([0])
    )
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        loss = sum(SharedHead(3).loss_by_feat(logits, distances, ground_truth).values())
    loss.backward()
    assert loss.isfinite() and all(x.grad.isfinite().all() for x in logits + distances)


def test_batch_of_empty_frames_trains_every_parameter_finitely():
    detector = build()
    losses = detector.loss(torch.randn(2, 3, 64, 64), random_ground_truth(2, 0, 64))
    sum(losses.values()).backward()
    assert losses["loss_cls"] > 0 and losses["loss_bbox"] == 0
    assert all(p.grad is not None and p.grad.isfinite().all() for p in detector.parameters())
