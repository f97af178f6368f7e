"""Downloads SmolLM2-1.7B-Instruct (Apache-2.0, by Hugging Face) and writes it as an 8-bit GGUF file.

llama.cpp's own converter is not in its packages, and would need torch.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import ml_dtypes  # noqa: F401 (registers bfloat16, the weights' type, with numpy)
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
Q8 = gguf.GGMLQuantizationType.Q8_0

Json = dict[str, Any]
Tensor: TypeAlias = NDArray[np.float32]


def write_network_metadata(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def write_tokenizer_metadata(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    token_by_id = {token_id: token for token, token_id in tokenizer["model"]["vocab"].items()}
    control_ids = {added["id"] for added in tokenizer["added_tokens"] if added["special"]}
    ids = range(len(token_by_id))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([token_by_id[token_id] for token_id in ids])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token_id in control_ids else gguf.TokenType.NORMAL for token_id in ids]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([" ".join(merge) if isinstance(merge, list) else merge for merge in merges])
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def pair_rotary_rows(weights: Tensor, heads: int) -> Tensor:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    rows = np.arange(len(weights)).reshape(heads, 2, -1).transpose(0, 2, 1).ravel()
    return weights[rows]


def read_tensors(file: Path, config: Json) -> Iterator[tuple[str, Tensor]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(file, framework="numpy") as stored:
        for name in stored.offset_keys():
            module = name.removesuffix(".weight")
            weights = stored.get_tensor(name).astype(np.float32)
            if heads := rotary_head_counts.get(module.rpartition(".")[2]):
                weights = pair_rotary_rows(weights, heads)
            yield f"{names[module]}.weight", weights


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, arch="llama")
    write_network_metadata(writer, config)
    write_tokenizer_metadata(writer, config, json.loads((source / "tokenizer.json").read_bytes()))
    for name, weights in read_tensors(source / "model.safetensors", config):
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    target = Path(sys.argv[1])
    # In the target's directory, so that the final rename is atomic.
    with tempfile.TemporaryDirectory(dir=target.parent) as directory:
        temporary_directory = Path(directory)
        files = ["config.json", "tokenizer.json", "model.safetensors"]
        snapshot_download(MODEL, allow_patterns=files, local_dir=temporary_directory)
        convert(temporary_directory, temporary_directory / target.name)
        (temporary_directory / target.name).rename(target)


if __name__ == "__main__":
    main()
