"""Folders with a config of each model family. What a config leaves out, transformers fills in."""

import json

from flametune.engine.model.reading import vllm_here

FAMILIES = {
    "llama": ("LlamaForCausalLM", "llama", {"max_position_embeddings": 8192, "vocab_size": 128_256}),
    "mistral": ("MistralForCausalLM", "mistral", {"vocab_size": 131_072}),
    "qwen3": ("Qwen3ForCausalLM", "qwen3", {}),
    "qwen3-moe": ("Qwen3MoeForCausalLM", "qwen3_moe", {}),
    "qwen3.5": ("Qwen3_5ForCausalLM", "qwen3_5_text", {}),
    "deepseek-v3": ("DeepseekV3ForCausalLM", "deepseek_v3", {}),
    "gpt-oss": (
        "GptOssForCausalLM",
        "gpt_oss",
        {"quantization_config": {"quant_method": "mxfp4"}, "vocab_size": 201_088},
    ),
    "gemma3-fp8": (
        "Gemma3ForCausalLM",
        "gemma3_text",
        {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}},
    ),
    "gemma3n": ("Gemma3nForCausalLM", "gemma3n_text", {}),
    "gemma4": ("Gemma4ForCausalLM", "gemma4_text", {}),
    "mamba2": ("Mamba2ForCausalLM", "mamba2", {}),
}


def model_folder(parent, family, **more):
    architecture, kind, fields = FAMILIES[family]
    (folder := parent / family).mkdir(exist_ok=True)
    config = {"architectures": [architecture], "model_type": kind, "dtype": "bfloat16", **fields, **more}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def inspect_in_this_process():
    """vLLM would start an interpreter to look at each architecture, to keep CUDA out of this one."""
    with vllm_here():
        from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()
