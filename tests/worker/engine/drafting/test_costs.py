import pytest

from tests.support.drafting import GPU, Drafting
from tests.support.engine import job_of
from worker.engine.drafting.costs import StepCosts, measure_steps


def tiled(size):
    """A pass over the weights for the whole tiles, and one for the tokens that are left over."""
    whole, left_over = size - size % 4, size % 4
    return sum(max(0.1, 0.035 * part) for part in (whole, left_over) if part)


def test_sizes_that_were_not_timed_follow_the_tiles():
    costs = StepCosts(measure_steps(tiled, 256))
    assert [costs.seconds(size) for size in range(1, 40)] == pytest.approx(
        list(map(tiled, range(1, 40))), rel=0.01
    )


def test_drafts_fill_whole_tiles():
    stepper = Drafting(StepCosts(measure_steps(tiled, 256)))
    stepper.run(job_of("say " + "".join(map(str, range(100)))))
    sizes = [len(chunk.tokens) for (chunk,) in stepper.batches[:-1] if chunk.guesses]
    assert len(sizes) > 5 and all(size < 4 or size % 4 == 0 for size in sizes)


def test_noise_makes_no_guess_free_and_no_size_dearer_than_its_halves():
    costs = StepCosts({1: 0.1, 2: 0.05, 4: 0.15, 8: 0.3, 16: 5})
    assert costs.seconds(2) > costs.seconds(1) and costs.seconds(16) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("step", "largest", "most_s", "last"),
    [(tiled, 256, 6, 16), (GPU.seconds, 256, 1, 64), (GPU.seconds, 20, 1, 16), (GPU.seconds, 2, 1, 2)],
)
def test_measuring_is_short_and_within_the_limits(step, largest, most_s, last):
    sizes = []
    table = measure_steps(lambda size: sizes.append(size) or step(size), largest)
    assert sum(map(step, sizes)) < most_s and max(table) == last
    assert StepCosts(table).seconds(1000) > step(1)


@pytest.mark.parametrize("speed", [1, 4, 6, 12])
def test_no_further_round_takes_measuring_past_a_second(speed):
    sizes = []
    measure_steps(lambda size: sizes.append(size) or tiled(size) / speed, 256)
    assert sizes.count(16) == 1 or sum(map(tiled, sizes)) / speed <= 1
    assert sizes.count(16) == {1: 1, 4: 1, 6: 2, 12: 3}[speed]


def test_compiling_a_kernel_is_not_taken_for_the_cost_of_a_step():
    sizes = []

    def step(size):
        sizes.append(size)
        return GPU.seconds(size) + 0.8 * (sizes.count(size) == 1 and size > 1)

    table = measure_steps(step, 256, on_gpu=True)
    assert max(table) == 64 and table == {size: GPU.seconds(size) for size in table}


def test_a_plain_step_is_timed_as_cuda_replays_it():
    sizes = []

    def step(size):
        sizes.append(size)
        return GPU.seconds(size) + 0.005 * (sizes[-3:] != [size] * 3)

    assert measure_steps(step, 256, on_gpu=True)[1] == GPU.seconds(1)
