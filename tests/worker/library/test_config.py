import pytest

from shared.errors import StartupError
from shared.settings import LibrarySettings
from worker.library.config import parse_config
from worker.library.shelf import Shelf

FILE = """
max_loaded = 2
slots = 4
threads = 8
system = "Be brief."
defaults = { temperature = 1, top_k = 20 }

[models.coder]
source = "Qwen/Qwen3-4B-GGUF:Q4_K_M"
aliases = ["claude-*", "gpt-4o*"]
gpu-layers = 0
slots = 2
defaults = { temperature = 0.6, reasoning_effort = "none" }

[models."mine-1.5"]
source = "weights/mine.gguf"
system = ""

[models."org/repo"]
"""


def parse(text, folder, **given):
    data = text if isinstance(text, bytes) else text.encode()
    return parse_config(data, folder / "models.toml", LibrarySettings(**given))


def test_a_models_table_beats_the_command_line_which_beats_the_top_of_the_file(tmp_path):
    config = parse(FILE, tmp_path, slots=3, threads=1)
    coder, mine, repo = config.models.values()
    assert (config.limits.max_loaded, config.limits.idle_unload, config.offer_pulled) == (2, 300, False)
    assert [(each.settings.slots, each.settings.threads) for each in (coder, mine)] == [(2, 1), (3, 1)]
    assert (coder.settings.gpu_layers, mine.settings.gpu_layers) == (0, None)
    assert coder.defaults.model_dump(exclude_none=True) == {
        "temperature": 0.6,
        "top_k": 20,
        "reasoning_effort": "none",
    }
    assert (coder.system, mine.system) == ("Be brief.", "")
    assert (mine.source, repo.source) == (str(tmp_path / "weights/mine.gguf"), "org/repo")


def test_a_file_from_windows_reads_the_same(tmp_path):
    assert parse(FILE.replace("\n", "\r\n").encode("utf-8-sig"), tmp_path) == parse(FILE, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_loded = 2", "max_loded: no such key. Did you mean max_loaded?"),
        ("max_loaded = 0", "max_loaded: Input should be greater than or equal to 1"),
        ('idle_unload = "5m"', "idle_unload: Input should be a valid number"),
        ("slots = true", "slots: should not be true or false"),
        ("grace = 3", "grace: is for the command line"),
        ("family = 'other'", "family: should be one of"),
        ("context = 32k\n", "line 1"),
        ("[models.a]\ncontext = 99", "models.a.source: Field required"),
        ("[models.a]\nsource = 'o/r'\ncontext = 1", "models.a.context: Input should be greater"),
        ("[models.a]\nsource = 'o/r'\nmax_loaded = 1", "models.a.max_loaded: belongs at the top"),
        ("[models.a]\nsource = 'o/r'\nalias = 'b'", "models.a.alias: no such key. Did you mean aliases?"),
        ("[models.a]\nsource = 'o/r'\ntemperature = 1", "models.a.temperature: belongs in defaults"),
        ("[models.a]\nsource = 'o/r'\ndefaults.top_p = 9", "models.a.defaults.top_p: Input should be less"),
        ("[models.a]\nsource = 'o/r'\nchat_template = 'gone'", "models.a.chat_template: Path does not point"),
        ("cache_ram_mb = inf", "cache_ram_mb: should be a finite number"),
        ("source = 'o/r'", "source: belongs in a model's table"),
        ("[models.a]\nsource = 'qwen3:4b'", "models.a.source: 'qwen3:4b' is no file or folder"),
        ("[models.a]\nsource = 'o/r '", "models.a.source: 'o/r ' is no file or folder"),
        ("num_ctx = 8192", "num_ctx: is called context here"),
        ("num_predict = 9", "is called max_tokens here, and belongs in defaults"),
        ("defaults.num_ctx = 99", "is called context here, and belongs beside defaults"),
        ("[models.'o/r'.defaults]\nsystem = 'Hi'", "defaults.system: belongs beside defaults"),
        ("[models.qwen2.5]\nsource = 'o/r'", 'needs quotes: [models."qwen2.5"]'),
        ("[models]\na = 'o/r'", "models.a: Input should be a valid dictionary"),
        ("[models.'o/a']\n[models.'o/b']\naliases = 'o/a'", "aliases: 'o/a' already stands for the model"),
        (FILE.encode("utf-16"), "line 1 is not UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_names_its_key_and_its_cause(tmp_path, text, message):
    with pytest.raises(StartupError, match=r"models\.toml: ") as caught:
        parse(text, tmp_path)
    assert message in str(caught.value) and "\n" not in str(caught.value)


def test_an_edit_after_the_command_lines_template_has_gone_is_only_a_mistake(tmp_path):
    (template := tmp_path / "t.jinja").touch()
    given = LibrarySettings(chat_template=template)
    template.unlink()
    with pytest.raises(StartupError, match="chat_template: Path does not point"):
        parse_config(b"", tmp_path / "models.toml", given)


def test_only_a_good_file_that_stands_still_comes_into_force(tmp_path, caplog):
    path = tmp_path / "models.toml"
    path.write_text("[models.'o/a']")
    shelf = Shelf(LibrarySettings(config=path))
    edits = [("[models.'o/c']", 1, ["o/a"]), ("", 3, ["o/a"]), ("[models", 3, ["o/a"])]
    for text, scans, names in [*edits, ("[models.'o/b']", 2, ["o/b"])]:
        path.write_text(text)
        assert [list(shelf.scan()) for _ in range(scans)][-1] == names
    path.unlink()
    assert list(shelf.scan()) == list(shelf.scan()) == ["o/b"]
    assert caplog.text.count("The last good file stays in force") == 3
