import pytest
import torch
from helpers import make_runner, tiny_config, weights

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("cpu", dict(backend="eager")),
        pytest.param("cuda", {}, marks=needs_gpu),
        pytest.param("cuda", dict(mode="reduce-overhead"), marks=needs_gpu),
    ],
)
def test_a_compiled_run_follows_the_eager_one_from_one_graph(drawn, tmp_path, device, options):
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    for name, compile_options in (("eager", None), ("compiled", options)):
        cfg = tiny_config(drawn, tmp_path / name, epochs=2, batch=12, validate=True)
        cfg.train_cfg.compile, cfg.model.backbone.drop_path_rate = compile_options, 0
        cfg.optim_wrapper.precision, cfg.optim_wrapper.optimizer.eps = "fp32", 1e-2
        runner = make_runner(cfg, device)
        runner.hooks.pop()  # the spy, which would keep the step from being replayed
        runner.train()
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    eager, compiled = (weights(tmp_path / name / "model.pth") for name in ("eager", "compiled"))
    torch.testing.assert_close(compiled, eager, atol=2e-3, rtol=2e-2)
