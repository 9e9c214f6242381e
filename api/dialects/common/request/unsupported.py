"""Refuses the fields that other servers act on and this one would silently ignore."""

from collections.abc import Mapping

from pydantic import ConfigDict

from api.http.errors import refuse
from api.http.request_model import Fields

# Fields that change the answer on other servers, with the values at which they do nothing.
ADAPTERS: Mapping[str, tuple[object, ...]] = {
    "lora": ([],),
    "lora_path": ("",),
    "lora_request": (),
    "adapter_id": ("",),
    "adapters": ([], ""),
}
UNSUPPORTED: Mapping[str, tuple[object, ...]] = {
    **ADAPTERS,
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
    "n_cmpl": (1,),
    "n_probs": (0,),
    "n_indent": (0,),
    "t_max_predict_ms": (0, -1),
    "response_fields": ([],),
    "stop_regex": ([], ""),
    "no_stop_trim": (False,),
    "banned_strings": ([],),
    "documents": ([],),
    "images": ([],),
    "prompt_embeds": (),
    "options": ({},),
    "min_new_tokens": (0, 1),
    "ban_eos_token": (False,),
    "banned_tokens": ([], ""),
    "custom_token_bans": ([], ""),
    "post_sampling_probs": (False,),
    # Constraints.
    "grammar_string": ("",),
    "regex_pattern": ("",),
    "grammar_lazy": (False,),
    "grammar_triggers": ([],),
    "structural_tag": (),
    "guided_whitespace_pattern": (),
    # Samplers.
    "mirostat": (0,),
    "mirostat_mode": (0,),
    "dynatemp_range": (0,),
    "dynamic_temperature": (False,),
    "adaptive_target": (-1, -0.01),
    "min_keep": (0, 1),
    "tfs": (1,),
    "tfs_z": (1,),
    "top_a": (0,),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
    "smoothing_factor": (0,),
    "no_repeat_ngram_size": (0,),
    "length_penalty": (1,),
    "penalty_alpha": (0,),
    "guidance_scale": (1,),
    "cfg_scale": (1,),
    "logits_processors": ([],),
    "custom_logit_processor": ("",),
}


class OpenFields(Fields):
    """Keeps unknown fields, so that those which would change the answer elsewhere can be refused."""

    model_config = ConfigDict(extra="allow")

    def check_extras(
        self, unsupported: Mapping[str, tuple[object, ...]] = UNSUPPORTED, inside: str = ""
    ) -> None:
        for name, value in (self.model_extra or {}).items():
            if name in unsupported and value not in unsupported[name]:
                raise refuse(inside + name, "not supported by this server", "unsupported_parameter")
