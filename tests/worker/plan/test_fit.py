"""The plan, on the dimensions of real models and machines."""

from dataclasses import replace

import pytest

from shared.errors import StartupError
from shared.settings import WorkerSettings
from tests.worker.plan.real_models import MODELS
from tests.worker.plan.real_models import model as facts_of
from worker.plan.advice import advise
from worker.plan.costs import kv_bytes_per_token
from worker.plan.facts import Device, Machine
from worker.plan.fit import plan_memory, shrinking_plans
from worker.plan.placement import Spill
from worker.plan.sharing import GPU_CONTEXT_BYTES, share_of

GIB = 1 << 30


def card(gib, name="CUDA0"):
    return Device(name, int(gib * GIB * 0.96), gib * GIB)


def mac(name="MTL0", **more):
    return Device(name, 21 * GIB, 21 * GIB, **more)


MACHINES = {
    "8 GB": Machine(28 * GIB, (card(8),)),
    "24 GB": Machine(60 * GIB, (card(24),)),
    "80 GB": Machine(120 * GIB, (card(80),)),
    "24 and 8 GB": Machine(60 * GIB, (card(24), card(8, "CUDA1"))),
    "32 GB Mac": Machine(26 * GIB, (mac(shares_host_memory=True),)),
    "no GPU": Machine(14 * GIB),
}


def plan(model, machine, **options):
    return plan_memory(MODELS[model], MACHINES.get(machine, machine), WorkerSettings(**options))


def notes(model, machine, **options):
    made = plan(model, machine, **options)
    return " ".join(advise(MODELS[model], MACHINES[machine], WorkerSettings(**options), made))


@pytest.mark.parametrize(
    ("model", "numbers"),
    [
        ("llama-3.1-8b", 32 * 8 * 128),
        ("qwen3-4b", 36 * 8 * 128),
        ("qwen3.5-9b", 8 * 4 * 256),
        ("gemma-3-12b", 8 * 8 * 256),
        ("gemma-4-e4b", 4 * 2 * 512),
        ("gemma-4-31b", 10 * 4 * 512),
        ("gpt-oss-20b", 12 * 8 * 64),
        ("gpt-oss-120b", 18 * 8 * 64),
    ],
)
def test_a_token_costs_only_the_layers_that_attend_to_everything(model, numbers):
    assert kv_bytes_per_token(MODELS[model], "f16") == numbers * 2 * 2
    assert kv_bytes_per_token(MODELS[model], "q8_0") == numbers * 2 * 34 // 32


@pytest.mark.slow
@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("model", MODELS)
def test_every_model_has_a_sound_plan_on_every_machine(model, machine):
    facts, made = MODELS[model], plan(model, machine)
    placement, capacity = made.placement, made.capacity
    layers = [*range(placement.spill.layers), *(each for share in placement.shares for each in share.layers)]
    assert layers == list(range(len(facts.layers) + 1))
    weights = placement.host.weight_bytes + sum(share.usage.weight_bytes for share in placement.shares)
    assert weights == facts.weight_bytes + (facts.tied_bytes if placement.shares else 0)
    for share in placement.shares:
        assert share.device.free_bytes - share.usage.total_bytes >= 0.95 * GIB
    assert 2048 <= capacity.context <= min(capacity.kv_tokens, facts.trained_context)
    # Nothing gives way while something before it in the order still could.
    if placement.shares and placement.spill.layers and facts.has_experts:
        assert placement.spill.expert_layers == len(facts.layers)
    if capacity.context < 32768:
        assert placement.in_ram.kv_bytes > (MACHINES[machine].host_bytes - placement.in_ram.weight_bytes) / 4
    assert (made.spare_host_bytes < 0) == ("more RAM than is free" in notes(model, machine))


@pytest.mark.parametrize("model", ["llama-3.1-8b", "qwen3-4b", "gemma-4-31b", "gpt-oss-120b"])
def test_a_large_card_is_used_fully_however_little_ram_there_is(model):
    made = plan(model, Machine(4 * GIB, (card(80),)))
    assert (made.capacity.context, made.capacity.slots) == (MODELS[model].trained_context, 16)
    assert made.placement.spill == Spill() and made.placement.shares[0].usage.total_bytes > 74 * GIB


def test_things_give_way_in_order_as_the_card_shrinks():
    def given_up(mb):
        made = plan("gemma-3-12b", Machine(9 * GIB, (card(80),)), gpu_memory_mb=mb)
        capacity = made.capacity
        return (
            capacity.kv_tokens < 65536,
            capacity.slots < 16,
            made.placement.spill.layers > 0,
            capacity.context < 32768,
        )

    steps = [given_up(mb) for mb in (30_000, 17_500, 14_000, 9_000)]
    assert steps == [tuple(index < count for index in range(4)) for count in range(4)]
    # In a pool as small as this, the windows of any number of slots cost the same.
    assert given_up(2_000) == (True, False, True, True)


def test_gpt_oss_runs_on_a_small_card_with_only_experts_on_the_cpu():
    made = plan("gpt-oss-20b", "8 GB")
    assert made.placement.spill == Spill(layers=0, expert_layers=13)
    assert made.capacity.slots == 16 and made.capacity.context >= 32768
    assert "The experts of 13 of 24 layers run on the CPU" in notes("gpt-oss-20b", "8 GB")


@pytest.mark.parametrize(
    "machine",
    [*MACHINES.values(), Machine(28 * GIB, (mac("RPC0", endpoint="lender:1"), card(2)))],
    ids=[*MACHINES, "lent and 2 GB"],
)
def test_a_projector_is_counted_once_and_where_it_runs(machine):
    facts = replace(MODELS["gemma-3-12b"], projector_bytes=GIB)
    placement = plan_memory(facts, machine, WorkerSettings()).placement
    own = [*(layer.weight_bytes for layer in facts.layers), facts.output_bytes + facts.tied_bytes]
    extra = {s.device: s.usage.weight_bytes - sum(own[i] for i in s.layers) for s in placement.shares}
    on_host = facts.input_bytes + sum(own[:-1][: placement.spill.layers])
    extra[None] = placement.host.weight_bytes - on_host - (0 if placement.shares else facts.output_bytes)
    assert {place: size for place, size in extra.items() if size} == {placement.projector_device: GIB}


def test_a_spill_comes_with_the_option_that_avoids_it():
    assert "With --context 16384, all of the model fits" in notes("llama-3.1-8b", "8 GB")
    assert plan("llama-3.1-8b", "8 GB", context=16384).placement.spill == Spill()
    assert "With --kv-type q8_0" in notes("qwen3-4b", "8 GB")
    assert notes("qwen3-4b", "8 GB", kv_type="q8_0") == ""


def test_unlike_cards_are_filled_alike():
    large, small = plan("llama-3.1-8b", "24 and 8 GB", kv_tokens=32768).placement.shares
    fills = [share.usage.total_bytes / share.device.free_bytes for share in (large, small)]
    assert fills[0] == pytest.approx(fills[1], abs=0.06)


def test_a_mac_counts_its_memory_once_and_keeps_no_spare_pool():
    made = plan("gpt-oss-20b", "32 GB Mac")
    assert made.placement.spill == Spill() and made.capacity.kv_tokens == 32768
    assert made.spare_host_bytes < 26 * GIB - MODELS["gpt-oss-20b"].weight_bytes


def test_two_macs_hold_what_one_cannot():
    lent, own = Device("RPC0", 48 * GIB, 48 * GIB, endpoint="mac:50052"), mac(shares_host_memory=True)
    made = plan("gpt-oss-120b", Machine(26 * GIB, (lent, own)))
    assert made.placement.spill == Spill() and made.placement.devices == [lent, own]
    assert made.spare_host_bytes > 0 > plan("gpt-oss-120b", "32 GB Mac").spare_host_bytes


@pytest.mark.parametrize("machine", MACHINES)
def test_the_sizes_that_the_operator_sets_are_kept(machine):
    capacity = plan("gemma-3-12b", machine, context=50_000, kv_tokens=60_000, slots=16).capacity
    assert (capacity.context, capacity.kv_tokens, capacity.slots) == (50_000, 60_000, 16)


def test_the_places_that_the_operator_sets_are_kept():
    assert plan("gpt-oss-20b", "80 GB", cpu_moe=True).placement.spill == Spill(0, 24)
    assert plan("qwen3-4b", "80 GB", gpu_layers=10).placement.gpu_layers == 10
    assert plan("qwen3-4b", "80 GB", gpu_layers=0) == plan("qwen3-4b", Machine(120 * GIB))
    assert plan("qwen3-4b", "80 GB", gpu_memory_mb=9000).placement.shares[0].usage.total_bytes < 9e9
    shares = plan("llama-3.1-8b", "24 and 8 GB", tensor_split=[1, 2]).placement.shares
    assert [len(share.layers) for share in shares] == [11, 22]
    pinned = plan("llama-3.1-8b", "8 GB", gpu_layers=99)
    assert pinned.placement.spill == Spill() and 8192 < pinned.capacity.context < 32768


def test_pinned_layers_may_eat_the_headroom_with_a_warning():
    assert "leaves no headroom" in notes("llama-3.1-8b", "8 GB", gpu_layers=99, context=24_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": 200_000}, "more than the 131072 tokens"),
        ({"context": 1024, "kv_tokens": 512}, "must hold one --context"),
        ({"gpu_layers": 99, "context": 131072}, "--gpu-layers 99 does not fit"),
        ({"tensor_split": [1, 1]}, "one number for each of CUDA0"),
    ],
)
def test_what_cannot_be_kept_is_refused(options, message):
    with pytest.raises(StartupError, match=message):
        plan("llama-3.1-8b", "8 GB", **options)


def test_an_option_with_no_effect_gets_a_warning():
    assert "--gpu-layers has no effect" in notes("qwen3-4b", "no GPU", gpu_layers=99)
    assert "no experts" in notes("qwen3-4b", "24 GB", cpu_moe=True)
    assert notes("qwen3-4b", "no GPU", gpu_layers=0) == ""


@pytest.mark.parametrize(
    ("options", "spare_gib", "context", "kv_tokens"),
    [
        ({}, 64, 32768, 32768),
        ({}, 3, 8192, 8192),
        ({}, -1, 2048, 2048),
        ({"context": 1000}, 64, 1000, 16384),
        ({"context": 65536}, 1, 65536, 65536),
        ({"kv_tokens": 512}, 64, 512, 512),
    ],
)
def test_on_a_cpu_the_pool_takes_at_most_a_third_of_what_the_weights_leave(
    options, spare_gib, context, kv_tokens
):
    machine = Machine(MODELS["llama-3.1-8b"].weight_bytes + spare_gib * GIB)
    capacity = plan("llama-3.1-8b", machine, **options).capacity
    assert (capacity.context, capacity.kv_tokens) == (context, kv_tokens)


@pytest.mark.parametrize("machine", ["8 GB", "80 GB", "no GPU"])
def test_each_further_plan_is_smaller(machine):
    plans = [
        each.placement for each in shrinking_plans(MODELS["qwen3-4b"], MACHINES[machine], WorkerSettings())
    ]
    sizes = [(each.shares[0].usage if each.shares else each.host).total_bytes for each in plans]
    assert len(sizes) == 4 and sizes == sorted(set(sizes), reverse=True)


def test_there_is_no_further_plan_where_the_operator_has_set_everything():
    settings = WorkerSettings(kv_tokens=8192, gpu_layers=99)
    assert len(list(shrinking_plans(MODELS["qwen3-4b"], MACHINES["24 GB"], settings))) == 1


def test_two_models_share_a_card():
    models = {name: MODELS[name] for name in ("qwen3-4b", "gpt-oss-20b")}
    shares = {name: share_of(MACHINES["24 GB"], models, name, WorkerSettings()) for name in models}
    placements = [plan(name, share).placement for name, share in shares.items()]
    assert sum(each.shares[0].usage.total_bytes for each in placements) < card(24).free_bytes - GIB
    assert all(each.gpu_layers > 20 for each in placements)


def test_a_chat_model_keeps_its_headroom_beside_an_embedding_model():
    models = {"qwen3-4b": MODELS["qwen3-4b"], "embedder": replace(MODELS["qwen3-4b"], pooling="last")}
    machine = MACHINES["24 GB"]
    (chat,) = plan("qwen3-4b", share_of(machine, models, "qwen3-4b", WorkerSettings())).placement.shares
    (embedder,) = plan_memory(models["embedder"], machine, WorkerSettings()).placement.shares
    taken = chat.usage.total_bytes + embedder.usage.total_bytes + GPU_CONTEXT_BYTES
    assert GIB <= card(24).free_bytes - taken < 1.1 * GIB


def test_a_card_that_reports_no_memory_gets_no_layers():
    shares = plan("qwen3-4b", Machine(60 * GIB, (Device("CUDA0", 0, 0), card(24, "CUDA1")))).placement.shares
    assert [share.device.name for share in shares] == ["CUDA1"]


def test_a_pool_that_is_not_f16_leaves_room_to_be_converted():
    def compute_bytes(kv_type):
        return (
            plan("qwen3-4b", "24 GB", kv_tokens=32768, kv_type=kv_type)
            .placement.shares[0]
            .usage.compute_bytes
        )

    assert compute_bytes("bf16") == compute_bytes("q8_0") == compute_bytes("f16") + 32768 * 8 * 128 * 2 * 2


@pytest.mark.parametrize(("architecture", "full"), [("mellum", [3, 7]), ("laguna", [0, 4]), ("plamo3", [7])])
def test_an_architecture_says_which_layers_attend_to_everything(architecture, full):
    sizes = {"width": 64, "ff": 64, "heads": 1, "kv_heads": 1, "head": 64, "vocabulary": 9, "context": 99}
    facts = facts_of(architecture, layers=8, **sizes, more={"attention.sliding_window": 16})
    assert [index for index, layer in enumerate(facts.layers) if not layer.has_window] == full
