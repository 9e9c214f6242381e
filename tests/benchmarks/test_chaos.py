from benchmarks.chaos import NO_FAULT, Fault, Tally
from benchmarks.fleet import Silence


def test_a_fault_explains_only_its_own_time_of_a_pause():
    faults = [Fault("freeze worker", 1, 5.5), Fault("cut pub/sub", 30, 30.1)]
    pauses = [Silence(began, ended, False) for began, ended in [(0, 7), (10, 14), (10, 16), (20, 60)]]
    assert Tally(faults=faults, silences=pauses).long_pauses() == {"freeze worker": [7], NO_FAULT: [6, 40]}
