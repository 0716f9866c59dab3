"""Saves tiny random models, whose tokens are single characters."""

import string

import safetensors.torch
import tokenizers
import torch
import transformers

CHARACTERS = ["<end>", *string.ascii_lowercase, *string.digits, *"Ġ.,:!?-"]
WIDTH = 128
SHAPE = {
    "vocab_size": len(CHARACTERS),
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.06,
    "bos_token_id": None,
    "eos_token_id": 0,
}
# EAGLE-3 drafts among these alone.
EAGLE3_TOKENS = range(0, len(CHARACTERS), 2)


def save_tokenizer(folder):
    vocabulary = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(CHARACTERS)}, []))
    vocabulary.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, eos_token="<end>").save_pretrained(folder)


def save_llama(folder, noise):
    """Every such model has the same weights, plus its own noise."""
    save_tokenizer(folder)
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE))
    head = model.lm_head.weight.data
    head.copy_(3 * (head + noise * torch.randn_like(head)))
    model.save_pretrained(folder)
    return folder


def save_eagle3(folder):
    """Save an EAGLE-3 head for the Llama, with a smaller vocabulary."""
    torch.manual_seed(1)
    config = transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        draft_vocab_size=len(EAGLE3_TOKENS),
        eagle_aux_hidden_state_layer_ids=[1],
        num_aux_hidden_states=1,
        **SHAPE,
    )
    weights = transformers.LlamaModel(config).layers[0].state_dict(prefix="midlayer.")
    for name in "qkv":
        weights[f"midlayer.self_attn.{name}_proj.weight"] = random_matrix(WIDTH, 2 * WIDTH)
    weights["midlayer.hidden_norm.weight"] = torch.ones(WIDTH)
    weights["norm.weight"] = torch.ones(WIDTH)
    weights["fc.weight"] = random_matrix(WIDTH, WIDTH)
    weights["lm_head.weight"] = random_matrix(len(EAGLE3_TOKENS), WIDTH)
    weights["d2t"] = torch.tensor([token - column for column, token in enumerate(EAGLE3_TOKENS)])
    return save(folder, config, weights)


def save_mimo(folder):
    """Save a MiMo model, which is Qwen2 with an MTP layer of its own."""
    save_tokenizer(folder)
    torch.manual_seed(2)
    config = transformers.Qwen2Config(architectures=["MiMoForCausalLM"], num_nextn_predict_layers=1, **SHAPE)
    weights = transformers.Qwen2ForCausalLM(config).state_dict()
    weights |= transformers.Qwen2Model(config).layers[0].state_dict(prefix="model.mtp_layers.0.")
    for name in "token", "hidden", "final":
        weights[f"model.mtp_layers.0.{name}_layernorm.weight"] = torch.ones(WIDTH)
    weights["model.mtp_layers.0.input_proj.weight"] = random_matrix(WIDTH, 2 * WIDTH)
    return save(folder, config, weights)


def random_matrix(rows, columns):
    return SHAPE["initializer_range"] * torch.randn(rows, columns)


def save(folder, config, weights):
    config.save_pretrained(folder)
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    return folder
