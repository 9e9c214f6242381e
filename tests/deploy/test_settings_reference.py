from cli.options import flag
from scripts.settings_reference import PAGE, render
from shared.settings import ServeSettings


def test_the_page_is_what_the_code_says():
    text = PAGE.read_text()
    assert text == render(), "run `make settings`"
    assert all(text.count(f"`{flag(name)}`<br>") == 1 for name in ServeSettings.model_fields)
