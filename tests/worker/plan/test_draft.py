import pytest

from shared.settings import WorkerSettings
from tests.worker.plan.real_models import MODELS, model
from tests.worker.plan.test_fit import GIB, MACHINES
from worker.plan.draft import left_by, plan_draft
from worker.plan.facts import Device, Machine
from worker.plan.fit import plan_memory

SMALL = model(
    "qwen3", layers=28, width=1024, ff=3072, heads=16, kv_heads=8, head=128, vocabulary=151936, context=40960
)


@pytest.mark.parametrize("limit", [{}, {"gpu_memory_mb": 7000}])
@pytest.mark.parametrize("name", ["8 GB", "24 GB", "24 and 8 GB", "32 GB Mac"])
def test_both_models_together_fit_each_device(name, limit):
    machine, settings = MACHINES[name], WorkerSettings(**limit)
    draft = plan_draft(SMALL, machine, settings)
    large = plan_memory(MODELS["qwen3-4b"], left_by(draft, machine, settings), settings)
    assert [share.device.name for share in draft.placement.shares] == [machine.devices[0].name]
    for device in machine.devices:
        shares = [each for plan in (draft, large) for each in plan.placement.shares]
        taken = sum(each.usage.total_bytes for each in shares if each.device.name == device.name)
        assert taken <= (7e9 if limit else device.free_bytes)


@pytest.mark.parametrize(
    ("device", "options"),
    [
        (Device("CUDA0", 3 * GIB, 3 * GIB), {}),
        (Device("CUDA0", 24 * GIB, 24 * GIB), {"gpu_layers": 0}),
        (Device("RPC0", 24 * GIB, 24 * GIB, endpoint="127.0.0.1:1"), {}),
    ],
    ids=["small", "forbidden", "lent"],
)
def test_it_stays_on_the_host_where_no_device_suits(device, options):
    machine, settings = Machine(28 * GIB, (device,)), WorkerSettings(**options)
    draft = plan_draft(SMALL, machine, settings)
    left = left_by(draft, machine, settings)
    assert not draft.placement.shares and left.devices == machine.devices
    assert left.host_bytes < machine.host_bytes - SMALL.weight_bytes
