"""Times text generation on seeded weights: against mamba_ssm on a GPU, and against llama.cpp on the CPU."""

from __future__ import annotations

import argparse
import copy
import functools
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import clocks
import llama_cpp
import torch

from eft.nn import Decoder, LanguageModel, Sampling
from eft.nn._int8 import Int8Linear

SIZES = {"130m": (768, 24), "2.7b": (2560, 64)}
ROUNDS, STEPS, SHORT_PROMPT, LONG_PROMPT, CPU_PROMPT = 5, 128, 16, 2048, 512
LONG_RUN = 100_000

# From a tensor of prompts and a number of new tokens.
Generate = Callable[[torch.Tensor, int], object]


def make_model(size: str, device: str) -> LanguageModel:
    width, depth = SIZES[size]
    config = {
        "d_model": width, "n_layer": depth, "vocab_size": 50277, "pad_vocab_size_multiple": 16,
        "ssm_cfg": {"layer": "Mamba2"},
    }  # fmt: skip
    torch.manual_seed(0)
    return LanguageModel(config, device, torch.bfloat16).requires_grad_(False)


def in_int8(model: LanguageModel) -> LanguageModel:
    """As `from_pretrained` would give it."""
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, torch.nn.Linear):
                setattr(parent, name, Int8Linear(child.weight, child.bias))
    return model


def by_eft(model: LanguageModel) -> Generate:
    return lambda prompts, count: model.generate(prompts, count, state_dtype=torch.bfloat16)


def make_upstream(model: LanguageModel) -> torch.nn.Module:
    """Its states are in bf16, like its weights."""
    from mamba_ssm.models.config_mamba import MambaConfig
    from mamba_ssm.models.mixer_seq_simple import MambaLMHeadModel

    upstream = MambaLMHeadModel(MambaConfig(**model.config.fields), device="cuda", dtype=torch.bfloat16)
    upstream.load_state_dict(model.state_dict())
    return upstream


def by_upstream(upstream: torch.nn.Module) -> Generate:
    return lambda prompts, count: upstream.generate(prompts, prompts.shape[1] + count, cg=True)


def time_in_turns(peers: dict[str, Generate], prompts: torch.Tensor, count: int) -> dict[str, float]:
    """Median seconds. The first round compiles, and is left out."""
    rounds = [
        {
            name: clocks.once(functools.partial(generate, prompts, count))[1]
            for name, generate in peers.items()
        }
        for _ in range(1 + ROUNDS)
    ]
    return {name: statistics.median(each[name] for each in rounds[1:]) for name in peers}


def find_rates(peers: dict[str, Generate], prompts: torch.Tensor) -> dict[str, float]:
    """Tokens a second, after the first."""
    whole, first = (time_in_turns(peers, prompts, count) for count in (1 + STEPS, 1))
    return {name: len(prompts) * STEPS / (whole[name] - first[name]) for name in peers}


def report(work: str, figures: dict[str, float], peer: str, unit: str) -> None:
    for name in figures.keys() - {peer}:
        speed = figures[peer] / figures[name] if unit == "ms" else figures[name] / figures[peer]
        print(
            f"{work:26} {name:9} {figures[name]:9.1f}  {peer} {figures[peer]:9.1f} {unit:8} {speed:5.2f}x",
            flush=True,
        )


def find_logits(model: LanguageModel, prompts: torch.Tensor) -> torch.Tensor:
    decoder = Decoder(model, len(prompts))
    decoder.prefill(dict(enumerate(prompts)))
    return torch.stack([decoder.logits(slot) for slot in range(len(prompts))])


def report_errors(model: LanguageModel, others: dict[str, torch.Tensor], prompts: torch.Tensor) -> None:
    """Of the logits after each prompt, against those of the same weights in fp32."""
    exact = find_logits(copy.deepcopy(model).float(), prompts)
    for name, logits in others.items():
        error = (logits - exact).norm() / exact.norm()
        divergence = torch.nn.functional.kl_div(
            logits.log_softmax(1), exact.log_softmax(1), reduction="batchmean", log_target=True
        )
        print(f"{'error of logits':26} {name:9} {error:9.4f}  divergence {divergence:.4f} nats", flush=True)


def make_prompts(batch: int, length: int, device: str) -> torch.Tensor:
    return torch.randint(50277, (batch, length), device=device)


def compare_on_gpu(size: str) -> None:
    model = make_model(size, "cuda")
    narrow, upstream = in_int8(model), make_upstream(model)
    peers = {"eft": by_eft(model), "mamba_ssm": by_upstream(upstream)}
    rates = find_rates({**peers, "eft int8": by_eft(narrow)}, make_prompts(1, SHORT_PROMPT, "cuda"))
    report(f"{size}, batch 1", rates, "mamba_ssm", "tokens/s")
    seconds = time_in_turns(peers, make_prompts(1, LONG_PROMPT, "cuda"), 1)
    report(
        f"{size}, prompt of {LONG_PROMPT}",
        {name: 1e3 * each for name, each in seconds.items()},
        "mamba_ssm",
        "ms",
    )
    prompts = make_prompts(64, SHORT_PROMPT, "cuda")
    report(f"{size}, batch 64", find_rates(peers, prompts), "mamba_ssm", "tokens/s")

    with torch.no_grad():
        theirs = upstream(prompts, num_last_tokens=1).logits[:, 0, : model.config.vocabulary].float().cpu()
    others = {
        "mamba_ssm": theirs,
        "eft": find_logits(model, prompts),
        "eft int8": find_logits(narrow, prompts),
    }
    report_errors(model, others, prompts)


def run_decoder(decoder: Decoder) -> tuple[float, float]:
    prompt = make_prompts(1, CPU_PROMPT, "cpu")[0]
    decoder.clear(0)
    _, reading = clocks.once(lambda: decoder.prefill({0: prompt}))
    _, decoding = clocks.once(lambda: decoder.decode([0], STEPS))
    return CPU_PROMPT / reading, STEPS / decoding


def compare_on_cpu(size: str, llama_bench: str, folder: Path) -> None:
    """llama.cpp counts with whichever of its two 16-bit formats is quicker."""
    model = make_model(size, "cpu")
    peers = [functools.partial(run_decoder, Decoder(model))]
    for kind in "F16", "BF16":
        file = folder / f"{kind}.gguf"
        llama_cpp.write_model(model, file, kind)
        peers.append(functools.partial(llama_cpp.measure, llama_bench, file, CPU_PROMPT, STEPS))
    rounds = [[run() for run in peers] for _ in range(1 + ROUNDS)][1:]
    for index, work in enumerate([f"prompt of {CPU_PROMPT}", "decoding"]):
        ours, *theirs = (statistics.median(rates[index] for rates in peer) for peer in zip(*rounds))
        report(f"{size}, {work}", {"eft": ours, "llama.cpp": max(theirs)}, "llama.cpp", "tokens/s")


def time_first_token(size: str, device: str) -> None:
    model = make_model(size, device)
    seconds = clocks.once(lambda: model.generate(make_prompts(1, SHORT_PROMPT, "cpu"), 1))[1]
    print(f"{size}: the first token takes {seconds:.2f} s")


def measure_memory(device: str) -> int:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resident - (torch.cuda.mem_get_info()[0] if device == "cuda" else 0)


def run_long(size: str, device: str) -> None:
    """In fp32, so that drift would show."""
    model = make_model(size, device).float()
    decoder, tokens, memories = Decoder(model), torch.zeros(1 + LONG_RUN, dtype=torch.long), []
    decoder.prefill({0: tokens[:1]})
    for start in range(1, LONG_RUN, 1000):
        tokens[start : start + 1000] = torch.tensor(decoder.decode({0: Sampling(1.0)}, 1000)[0])
        memories.append(measure_memory(device))
    expected = model.lm_head(model.backbone(tokens[None].to(device))[0, -1]).cpu()[: model.config.vocabulary]
    error = (decoder.logits(0) - expected).norm() / expected.norm()
    growth = (memories[-1] - memories[1]) / 2**20
    print(f"{size}, after {LONG_RUN} tokens: memory has grown by {growth:.1f} MiB")
    print(f"{size}, after {LONG_RUN} tokens: the logits are {error:.1e} from a forward pass's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["speed", "first-token", "long-run"])
    parser.add_argument("sizes", nargs="+", choices=SIZES)
    parser.add_argument("--llama-bench", default="llama-bench", help="llama.cpp's program, for the CPU")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(EFT_CACHE_DIR=folder, CUDA_CACHE_PATH=folder)
        for size in options.sizes:
            if options.work == "first-token":
                time_first_token(size, device)
            elif options.work == "long-run":
                run_long(size, device)
            elif device == "cuda":
                compare_on_gpu(size)
            else:
                compare_on_cpu(size, options.llama_bench, Path(folder))


if __name__ == "__main__":
    main()
