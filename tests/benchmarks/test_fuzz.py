from benchmarks.fuzz import fuzz


async def test_a_short_run_of_the_fuzzer_finds_no_fault(cluster):
    findings = await fuzz(cluster, seconds=5, seed=1, clients=4)
    assert findings.faults == []
    assert findings.outcomes.total() and findings.waits_s
