import pytest

from shared.errors import StartupError
from worker.models.listing import choose, projector_for

SPLIT = ["BF16/m-BF16-00001-of-00002.gguf", "BF16/m-BF16-00002-of-00002.gguf"]
REPO = [
    *SPLIT,
    *("README.md", "mmproj-F16.gguf", "m.mmproj-Q8_0.gguf", "m.imatrix.gguf", "imatrix_unsloth.gguf"),
    *(f"m-{quant}.gguf" for quant in ("IQ4_XS", "Q4_K_M", "Q6_K", "Q6_K_L", "UD-Q6_K_XL", "Q8_0")),
    *("m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"),
]


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [
        (None, ["m-Q4_K_M.gguf"]),
        ("q6_k", ["m-Q6_K.gguf"]),
        ("Q6_K_XL", ["m-UD-Q6_K_XL.gguf"]),
        ("UD-Q6_K_XL", ["m-UD-Q6_K_XL.gguf"]),
        ("Q8_0", ["m-Q8_0.gguf"]),
        ("m-IQ4_XS.gguf", ["m-IQ4_XS.gguf"]),
        ("bf16", SPLIT),
    ],
)
def test_a_quant_picks_its_files(quant, chosen):
    assert choose(REPO, quant, "repo") == chosen


@pytest.mark.parametrize(
    "files",
    [
        ["m.Q8_0.gguf", "m.f16.gguf", "m.Q2_K.gguf"],
        ["model.gguf", "mmproj-model-f16.gguf", "model.safetensors"],
        ["Phi-3-mini-4k-instruct-q4.gguf", "Phi-3-mini-4k-instruct-fp16.gguf"],
        ["m_q4_k_m.gguf", "m_q8_0.gguf", "m.gguf"],
        ["gpt-oss-20b-MXFP4.gguf", "eagle3-gpt-oss-20b-BF16.gguf", "eagle3-gpt-oss-20b-Q8_0.gguf"],
        ["m-Q8_0.gguf", "dflash-m-Q4_K_M.gguf", "dspark-m-Q4_K_M.gguf", "mtp-m-Q4_K_M.gguf"],
        ["m-IQ3_M.gguf", "m-IQ2_XXS.gguf"],
    ],
)
def test_the_default_without_a_plain_q4_k_m(files):
    assert choose(sorted(files), None, "repo") == files[:1]


@pytest.mark.parametrize(
    ("files", "quant", "message"),
    [
        (REPO, "F16", "no F16. It has: BF16, IQ4_XS, Q4_K_M, Q6_K, Q6_K_L, Q8_0, UD-Q6_K_XL."),
        (["a-Q4_K_M.gguf", "b-Q8_0.gguf"], None, "several models. Add a colon and one of: Q4_K_M, Q8_0."),
        (["a-Q8_0.gguf", "b-Q8_0.gguf"], "Q8_0", "one of: a-Q8_0, b-Q8_0."),
        (SPLIT[1:], None, "lacks BF16/m-BF16-00001-of-00002.gguf"),
        (["model.safetensors"], "IQ2_XXS", "convert to F16, Q8_0, Q6_K"),
    ],
)
def test_nothing_is_guessed(files, quant, message):
    with pytest.raises(StartupError, match=message):
        choose(files, quant, "repo")


@pytest.mark.parametrize(
    ("model", "others", "projector"),
    [
        ("m-Q4_K_M.gguf", ["m-Q8_0.gguf", "mmproj-BF16.gguf", "mmproj-F32.gguf"], "mmproj-F16.gguf"),
        ("gemma-3-4b-it-Q4_K_M.gguf", [], "mmproj-model-f16.gguf"),
        (SPLIT[0], [SPLIT[1], "m-Q4_K_M.gguf"], "mmproj-F16.gguf"),
        ("b-Q8_0.gguf", ["a-Q8_0.gguf", "mmproj-a-F16.gguf"], "b.mmproj-Q8_0.gguf"),
        ("b/m.gguf", ["a/m.gguf", "a/mmproj-F16.gguf"], "b/mmproj-Q8_0.gguf"),
        ("b-Q8_0.gguf", ["a-Q8_0.gguf", "mmproj-a-F16.gguf"], None),
        ("b-Q8_0.gguf", ["a-Q8_0.gguf", "mmproj-F16.gguf"], None),
        ("b/m.gguf", ["a/m.gguf", "a/mmproj-F16.gguf"], None),
    ],
)
def test_a_model_gets_only_a_projector_that_is_surely_its_own(model, others, projector):
    assert projector_for(model, [model, *others, *filter(None, [projector])]) == projector
