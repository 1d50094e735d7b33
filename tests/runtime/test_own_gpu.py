"""Which GPU a rank takes for its own, on a stand-in for torch.cuda."""

from types import SimpleNamespace

import pytest

from hpckit.runtime import gpus


def torch_with(count, current=0, used=(), is_initialized=True):
    cuda = SimpleNamespace(
        device_count=lambda: count,
        is_initialized=lambda: is_initialized,
        current_device=lambda: current,
        memory_reserved=lambda index: 2**21 * (index in used),
    )
    return SimpleNamespace(cuda=cuda, device=lambda kind, index: index)


@pytest.mark.parametrize(
    ("local_rank", "each", "visible", "expected"), [(3, "", 4, 3), (3, "", 1, 0), (1, 2, 4, 2), (2, 2, 2, 0)]
)
def test_the_assigned_gpu(monkeypatch, local_rank, each, visible, expected):
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    monkeypatch.setenv("HPCKIT_GPUS_PER_RANK", str(each))
    assert gpus.assigned_gpu(torch_with(visible)) == expected


@pytest.mark.parametrize(
    ("torch", "expected"),
    [
        pytest.param(torch_with(4, used=[2]), 2, id="to(rank) without set_device"),
        pytest.param(torch_with(4, used=[0, 2]), 2, id="and a checkpoint on GPU 0"),
        pytest.param(torch_with(4, used=[0, 1]), 1, id="in another order"),
        pytest.param(torch_with(4, used=[0]), 0, id="in another order, on GPU 0"),
        pytest.param(torch_with(4, current=3, used=[0]), 3, id="set_device"),
        pytest.param(torch_with(4, is_initialized=False), 2, id="before any use"),
        pytest.param(torch_with(1, used=[0]), 0, id="bound"),
    ],
)
def test_the_gpu_on_which_should_stop_votes(monkeypatch, torch, expected):
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(gpus, "_in_use", None)
    assert gpus.gpu_in_use(torch) == expected
