import pytest

from shared.errors import StartupError
from tests.worker.models.builders import write_gguf
from worker.llama import log
from worker.llama.model import Model

WARNING, ERROR = 3, 4


def say(level, line):
    log.on_line(level, line.encode(), None)


def test_warnings_and_errors_are_logged_as_such_but_not_routine_ones(caplog):
    say(WARNING, "Flash Attention not supported, set to disabled\n")
    say(WARNING, "decode: failed to find a memory slot for batch of size 9\n")
    with log.transcript():
        say(ERROR, "CUDA driver version is insufficient\n")
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR"]


def test_a_failure_carries_its_own_cause_and_no_earlier_one(tmp_path, caplog):
    say(ERROR, "an old error")
    caplog.clear()
    write_gguf(tmp_path / "m.gguf", arch="klingon")
    with pytest.raises(StartupError, match="unknown model architecture: 'klingon'"):
        Model(tmp_path / "m.gguf")
    assert not caplog.records
