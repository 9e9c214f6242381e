"""Refuses the fields that other servers act on and this one would silently ignore."""

from collections.abc import Mapping

from pydantic import ConfigDict

from api.http.body import Fields
from api.http.errors import refuse

# Fields that change the answer on other servers, with the values at which they do nothing.
UNSUPPORTED: Mapping[str, tuple[object, ...]] = {
    "audio": (),
    "modalities": (["text"], []),
    "web_search_options": (),
    "best_of": (1,),
    "echo": (False,),
    "use_beam_search": (False,),
    "add_generation_prompt": (True,),
    "chat_template": (),
    "stop_token_ids": ([],),
    "bad_words": ([],),
    "allowed_token_ids": (),
    "prompt_logprobs": (),
    "truncate_prompt_tokens": (),
    "include_stop_str_in_output": (False,),
    "grammar": ("",),
    "json_schema": (),
    "guided_json": (),
    "guided_regex": (),
    "guided_choice": (),
    "guided_grammar": (),
    "structured_outputs": (),
    "typical_p": (1,),
    "mirostat": (0,),
    "dry_multiplier": (0,),
    "xtc_probability": (0,),
    "dynatemp_range": (0,),
}


class OpenFields(Fields):
    """Keeps unknown fields, so that those which would change the answer elsewhere can be refused."""

    model_config = ConfigDict(extra="allow")

    def check_extras(self, unsupported: Mapping[str, tuple[object, ...]] = UNSUPPORTED) -> None:
        for name, value in (self.model_extra or {}).items():
            if name in unsupported and value not in unsupported[name]:
                raise refuse(name, "not supported by this server", "unsupported_parameter")
