import pytest
import torch
from helpers import build, make_runner, random_ground_truth, tiny_config, weights

from mmrtad.engine.compiled_loss import CompiledLoss
from mmrtad.models.box_batch import IGNORED

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def loss_and_gradient(detector, loss, images, ground_truth):
    torch.manual_seed(1)
    total = sum(loss(images, ground_truth).values())
    return total.detach(), torch.autograd.grad(total, detector.backbone.patch_embed1.proj.weight)


def test_buckets_give_the_eager_loss_from_one_graph_each():
    detector, graphs = build(), []
    detector.bbox_head.init_weights()

    def backend(graph, example_inputs):
        graphs.append(graph)
        return graph

    compiled = CompiledLoss(
        detector.loss, batch_size=2, buckets=(2, 5), backend=backend, fullgraph=True
    )
    # The last two are too crowded and too short for any bucket.
    for count, per_image in ((2, 0), (2, 1), (2, 2), (2, 3), (2, 5), (2, 9), (1, 1)):
        batch = torch.randn(count, 3, 64, 64), random_ground_truth(count, per_image, 64)
        torch.testing.assert_close(
            *(loss_and_gradient(detector, loss, *batch) for loss in (compiled, detector.loss))
        )
    assert len(graphs) == 2


def test_padding_is_no_object():
    seen = []
    compiled = CompiledLoss(lambda images, boxes: seen.append(boxes), 1, [4], disable=True)
    compiled(torch.zeros(1), random_ground_truth(1, 1, 64))
    assert (seen[0].labels == IGNORED).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("cpu", dict(backend="eager")),
        pytest.param("cuda", dict(mode="reduce-overhead"), marks=needs_gpu),
    ],
)
def test_compiled_run_follows_the_eager_one(drawn, tmp_path, device, options):
    for name, compile_options in (("eager", None), ("compiled", options | dict(buckets=[20]))):
        cfg = tiny_config(drawn, tmp_path / name)
        cfg.train_cfg.compile, cfg.model.backbone.drop_path_rate = compile_options, 0
        cfg.optim_wrapper.update(precision="fp32", optimizer=dict(type="SGD", lr=0.001))
        runner = make_runner(cfg, device)
        runner.train()
    assert isinstance(runner.model.replacement_loss, CompiledLoss)
    eager, compiled = (weights(tmp_path / name / "model.pth") for name in ("eager", "compiled"))
    torch.testing.assert_close(compiled, eager, atol=2e-3, rtol=2e-2)
