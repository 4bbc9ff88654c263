"""Tokens a second with each cache, beside a plain loop in the style of LLaDA's own.

python benchmarks/cache_speed.py --blocks 2      ModernBERT-base on the CPU, for the first two blocks
python benchmarks/cache_speed.py --shape llada   random weights in LLaDA-8B's shape, on a GPU with 24 GB
python benchmarks/cache_speed.py --shape tiny    that path at a size for any machine
"""

import argparse
import time

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models

import unmasklab as ul

NEW, BLOCK, TOKENS_A_STEP, TARGET = 256, 32, 4, 3
#: Width, feed-forward width, layers, heads and vocabulary. LLaDA's layers are Llama's, without the causal mask.
SHAPES = {"llada": (4096, 12_288, 32, 32, 126_464), "tiny": (64, 128, 2, 4, 8_192)}


def random_model(shape, device):
    width, inner, layers, heads, vocab = SHAPES[shape]
    config = transformers.LlamaConfig(
        vocab_size=vocab,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        max_position_embeddings=4096,
    )
    with torch.device(device):
        dtype = torch.bfloat16 if device == "cuda" else torch.float32
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    words = Tokenizer(models.WordLevel({str(token): token for token in range(vocab)}, unk_token="0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    return ul.load_model(network, tokenizer, mask_id=vocab - 1, shifted=False)


class Clock:
    """Adds up the time within the network. On the CPU it is one thread's, which other processes disturb least."""

    def __init__(self, model):
        self.on_gpu, self.inside, self.depth = model.device.type == "cuda", 0.0, 0
        # The output layer also runs apart from its network.
        for module in (model.network, model.network.get_output_embeddings()):
            module.register_forward_pre_hook(lambda *_: self.cross(1))
            module.register_forward_hook(lambda *_: self.cross(-1))

    def now(self):
        if not self.on_gpu:
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def cross(self, inwards):
        self.depth += inwards
        if self.depth == max(inwards, 0):
            self.inside -= inwards * self.now()

    def measure(self, work, *arguments):
        self.inside, start = 0.0, self.now()
        work(*arguments)
        seconds = self.now() - start
        return seconds, 1 - self.inside / seconds


@torch.inference_mode()
def plain_loop(model, canvas, steps):
    ids, first = torch.tensor(canvas, device=model.device)[None], len(canvas) - NEW
    both_ways = torch.zeros(1, 1, len(canvas), len(canvas), dtype=model.network.dtype, device=model.device)
    options = {"attention_mask": both_ways, "use_cache": False} if model.family.equals else {}
    for step in range(steps):
        start = first + step * TOKENS_A_STEP // BLOCK * BLOCK
        block = ids[0, start : start + BLOCK]
        logits = model.network(ids, **options).logits[0, start : start + BLOCK]
        confidence, tokens = logits.float().softmax(dim=1).max(dim=1)
        best = confidence.masked_fill(block != model.mask_id, -1).topk(TOKENS_A_STEP).indices
        block[best] = tokens[best]


def our_loop(model, canvas, steps):
    decoder = ul.load_decoder(f"confidence:block={BLOCK}", NEW // TOKENS_A_STEP)
    state = ul.start(model, decoder, canvas=canvas, sampler="greedy")
    for _ in range(steps):
        ul.step(state, in_place=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--blocks", type=int, default=NEW // BLOCK, choices=range(1, NEW // BLOCK + 1))
    options = parser.parse_args()
    device = "cuda" if options.shape and torch.cuda.is_available() else "cpu"
    if options.shape == "llada" and device == "cpu":
        parser.error("--shape llada needs a GPU; try --shape tiny")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if options.shape:
        model = random_model(options.shape, device)
    else:
        model = ul.load_model("answerdotai/ModernBERT-base", device="cpu")
    canvas = np.append(np.random.default_rng(0).integers(1_000, 8_000, options.prompt), [model.mask_id] * NEW)
    loops = {"plain loop": (plain_loop, model), "no cache": (our_loop, model)}
    loops |= {cache: (our_loop, model.cached(cache)) for cache in ("prefix", "dual")}
    clock, tokens, speeds = Clock(model), options.blocks * BLOCK, {}
    print(f"{model.name} on {torch.cuda.get_device_name() if clock.on_gpu else 'one CPU thread'}, {tokens} tokens")
    for name, (loop, denoiser) in loops.items():
        # A GPU warms up at the real size, which on a CPU would take too long.
        loop(denoiser, *((canvas, 2) if clock.on_gpu else (canvas[-NEW - 1 :], 1)))
        seconds, outside = clock.measure(loop, denoiser, canvas, tokens // TOKENS_A_STEP)
        speeds[name] = tokens / seconds
        gain = speeds[name] / speeds["plain loop"]
        print(f"{name:<12}{speeds[name]:9.2f} tokens/s {gain:6.2f}× {outside:7.1%} outside the network", flush=True)
    if not options.shape:
        print(f"dual at least {TARGET}×: {'met' if gain >= TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
