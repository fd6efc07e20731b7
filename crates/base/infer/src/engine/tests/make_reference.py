"""Writes reference.json: the logits that Hugging Face's transformers gives for the tiny models of tiny.rs.

Needs torch and transformers. `weight` and `TOKENS` must stay as they are in tiny.rs and logits.rs.
"""

import json
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SHARED = {"num_hidden_layers": 2, "vocab_size": 272, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6}
CONFIGS: dict[str, dict[str, object]] = {
    # No width is a multiple of 32, so nothing is quantised.
    "llama": {
        "hidden_size": 40,
        "intermediate_size": 72,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "tie_word_embeddings": False,
        "rope_theta": 10000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "qwen3": {
        "hidden_size": 256,
        "intermediate_size": 256,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "tie_word_embeddings": True,
        "rope_theta": 1000000.0,
    },
}
TOKENS = [(index * index + 7 * index) % 251 for index in range(150)]
LENGTHS = [1, 70, 150]


def weight(name: str, shape: torch.Size) -> torch.Tensor:
    state = 0
    for byte in name.encode():
        state = (state * 31 + byte) % 2**32
    values = []
    for _ in range(shape.numel()):
        state = (state * 1664525 + 1013904223) % 2**32
        values.append((state >> 24) / 128 - 1)
    noise = torch.tensor(values).reshape(shape)
    return 1 + noise / 2 if len(shape) == 1 else noise * 2 / shape[1] ** 0.5


def reference(family: str) -> str:
    config = json.dumps({"model_type": family, **SHARED, **CONFIGS[family]})
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(config))).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(weight(name, parameter.shape))
        logits = model(torch.tensor([TOKENS])).logits[0]
    rows = {length: [round(logit, 4) for logit in logits[length - 1, :16].tolist()] for length in LENGTHS}
    return f' "{family}": {{\n  "config": {config},\n  "logits": {json.dumps(rows)}\n }}'


Path(__file__).with_name("reference.json").write_text("{\n" + ",\n".join(map(reference, CONFIGS)) + "\n}\n")
