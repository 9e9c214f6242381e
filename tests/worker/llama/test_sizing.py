import pytest

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.llama.sizing import Shape, plan_capacity

GIB = 1 << 30
WIDE = Shape(trained_context=131072, kv_bytes_per_token=196_608, on_gpu=False)


@pytest.mark.parametrize(
    ("options", "budget", "context", "kv_tokens"),
    [
        ({}, 64 * GIB, 32768, 32768),
        ({}, GIB, 5376, 5376),
        ({}, -GIB, 2048, 2048),
        ({"context": 1000}, 64 * GIB, 1000, 10752),
        ({"context": 65536}, GIB, 65536, 65536),
        ({"kv_tokens": 512}, 64 * GIB, 512, 512),
    ],
)
def test_defaults_fit_the_budget_and_one_context_fits_the_pool(options, budget, context, kv_tokens):
    capacity = plan_capacity(WorkerSettings(**options), WIDE, budget)
    assert (capacity.context, capacity.kv_tokens) == (context, kv_tokens)


@pytest.mark.parametrize("options", [{"context": 200_000}, {"context": 1024, "kv_tokens": 512}])
def test_impossible_sizes_are_refused(options):
    with pytest.raises(StartupError, match="--context"):
        plan_capacity(WorkerSettings(**options), WIDE, GIB)
