"""Download and conversion, against a folder that stands in for the Hub."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from clr_dspy.embedded import weights
from clr_dspy.errors import CLRError

CONFIG = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "vocab_size": 4,
    "eos_token_id": 0,
}
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"a": 1, "b": 2, "ab": 3}, "merges": [["a", "b"]]},
    "added_tokens": [{"id": 0, "content": "<end>", "special": True}],
}


def splitting_at(pattern):
    steps = [{"type": "Split", "pattern": {"Regex": pattern}}, {"type": "ByteLevel"}]
    return TOKENIZER | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def safetensors(name, values):
    """A file with one bfloat16 tensor."""
    data = (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
    header = json.dumps({name: {"dtype": "BF16", "shape": values.shape, "data_offsets": [0, len(data)]}})
    return len(header).to_bytes(8, "little") + header.encode() + data


@pytest.fixture
def hub(tmp_path, monkeypatch):
    files = {
        "config.json": CONFIG,
        "tokenizer.json": TOKENIZER,
        "tokenizer_config.json": {"chat_template": "{{ messages }}"},
        "model.safetensors.index.json": {"weight_map": {"q": "1.safetensors", "norm": "2.safetensors"}},
        "1.safetensors": safetensors("model.layers.0.self_attn.q_proj.weight", np.indices((32, 32))[0]),
        "2.safetensors": safetensors("model.norm.weight", np.arange(32)),
        "ready.gguf": b"GGUF",
    }
    events = []

    def download(repo, file, tqdm_class=None):
        events.append(file)
        if tqdm_class:  # Over Xet, the Hub client counts the same bytes on two bars.
            for bar in [tqdm_class(total=600_000_000), tqdm_class(total=600_000_000)] * 2:
                bar.update(300_000_000)
        content = files[file]
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return str(tmp_path / file)

    def cached(repo, file):
        return str(tmp_path / file) if (tmp_path / file).exists() else None

    client = SimpleNamespace(
        list_repo_files=lambda repo: events.append("list") or list(files),
        hf_hub_download=download,
        try_to_load_from_cache=cached,
        hf_hub_url=lambda repo, file: file,
        get_hf_file_metadata=lambda url: events.append("size") or SimpleNamespace(size=600_000_000),
        constants=SimpleNamespace(HF_HUB_CACHE="HUB"),
    )
    monkeypatch.setattr(weights, "hub", client)
    monkeypatch.setenv("CLR_DSPY_MODELS", str(tmp_path / "models"))
    return SimpleNamespace(
        files=files,
        events=events,
        models=tmp_path / "models",
        fetch=lambda file=None: weights.fetch("a/b", file, events.append),
    )


def test_conversion_keeps_the_values_and_reorders_each_heads_rows(hub):
    path = hub.fetch()
    assert path.name == "a--b.q4_0-v1.gguf"
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    assert tensors["output_norm.weight"].data.tolist() == list(range(32))
    query = tensors["blk.0.attn_q.weight"]
    assert query.tensor_type == gguf.GGMLQuantizationType.Q4_0
    assert gguf.dequantize(query.data, query.tensor_type)[:8, 0].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]


@pytest.mark.parametrize(
    ("file", "size", "first"), [(None, "1.2 GB", "1.safetensors"), ("ready.gguf", "600 MB", "ready.gguf")]
)
def test_a_download_is_announced_first_and_never_repeated(hub, file, size, first):
    path = hub.fetch(file)
    notice = f"Downloading a/b ({size}) from the Hugging Face Hub into HUB"
    assert hub.events.index(notice) < hub.events.index(first)
    hub.events.clear()
    assert hub.fetch(file) == path
    assert hub.events == []


def test_progress_runs_over_all_shards_and_then_over_the_conversion(hub):
    hub.fetch()
    assert [event for event in hub.events if event.endswith("%")] == [
        *(f"Downloading: {percent}%" for percent in (20, 50, 70, 100)),
        *(f"Converting: {percent}%" for percent in (90, 100)),
    ]


def test_smollm3_keeps_its_architecture_and_its_way_of_splitting_words(hub):
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    hub.files["config.json"] = CONFIG | {"model_type": "smollm3", "no_rope_layer_interval": 4}
    hub.files["tokenizer.json"] = splitting_at(words)
    hub.files["chat_template.jinja"] = b"its own file"
    fields = gguf.GGUFReader(hub.fetch()).fields
    names = ("general.architecture", "smollm3.block_count", "tokenizer.ggml.pre", "tokenizer.chat_template")
    assert [fields[name].contents() for name in names] == ["smollm3", 1, "smaug-bpe", "its own file"]


def test_rivals_convert_once(hub):
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(hub.fetch, [None] * 3))) == 1
    assert sum(event.startswith("Converting a/b") for event in hub.events) == 1


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", CONFIG | {"model_type": "qwen3"}, "architecture is 'qwen3'.*owner/repo/file.gguf"),
        ("config.json", CONFIG | {"rope_scaling": {"factor": 8}}, "rope_scaling"),
        ("tokenizer.json", TOKENIZER | {"pre_tokenizer": None}, "tokenizer"),
        ("config.json", CONFIG | {"model_type": "smollm3", "no_rope_layer_interval": 2}, "every fourth"),
        ("tokenizer.json", splitting_at(r"\s+"), "tokenizer"),
        ("tokenizer_config.json", {}, "no chat template"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights_come(hub, file, content, message):
    hub.files[file] = content
    with pytest.raises(CLRError, match=message):
        hub.fetch()
    assert "1.safetensors" not in hub.events


def test_a_failed_conversion_leaves_no_model(hub, monkeypatch):
    def full_disk(checkpoint, shards, target, progress):
        target.write_bytes(b"GGUF")
        raise OSError("No space left on device")

    monkeypatch.setattr(weights, "convert", full_disk)
    with pytest.raises(OSError, match="No space"):
        hub.fetch()
    assert {path.suffix for path in hub.models.iterdir()} <= {".lock"}
