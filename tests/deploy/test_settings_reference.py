from cli.options import flag
from scripts.settings_reference import PAGE, render
from shared.settings import BatchSettings, ServeSettings


def test_the_page_is_what_the_code_says():
    text = PAGE.read_text()
    assert text == render(), "run `make settings`"
    for part, settings in zip(text.split("## For `batch`"), (ServeSettings, BatchSettings), strict=True):
        assert all(part.count(f"`{flag(name)}`<br>") == 1 for name in settings.model_fields)
