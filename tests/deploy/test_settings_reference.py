import re

from cli.options import flag
from scripts.settings_reference import PAGE, render
from shared.settings import BatchSettings, DeviceSettings, ServeSettings


def test_the_page_is_what_the_code_says():
    text = PAGE.read_text()
    assert text == render(), "run `make settings`"
    serve, device, batch, status = re.split("## For `(?:device`|batch`|status` and)", text)
    for part, settings in ((serve, ServeSettings), (batch, BatchSettings)):
        assert all(part.count(f"`{flag(name)}`<br>") == 1 for name in settings.model_fields)
    assert all(f"`{flag(name)}`<br>" in status for name in ("url", "data_dir", "api_key"))
    assert all(f"`{flag(name)}`<br>" in device for name in DeviceSettings.__annotations__)
