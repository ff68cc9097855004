"""Times a training step on a GPU: mamba_ssm's and Bi-Mamba2's own code, and the same after accelerate()."""

from __future__ import annotations

import argparse
import collections
import contextlib
import copy
import io
import re
import statistics
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from worker import adjust_triton_tuner

import eft

ROUNDS, LOSS_STEPS, VOCABULARY = 5, 200, 50280

# From a model to its loss.
Loss = Callable[[nn.Module], Tensor]


def make_language_model(width: int, depth: int, vocabulary: int) -> nn.Module:
    from mamba_ssm.models.config_mamba import MambaConfig
    from mamba_ssm.models.mixer_seq_simple import MambaLMHeadModel

    config = MambaConfig(d_model=width, n_layer=depth, vocab_size=vocabulary, ssm_cfg={"layer": "Mamba2"})
    return MambaLMHeadModel(config, device="cuda")


def predict(model: nn.Module, tokens: Tensor) -> Tensor:
    logits = model(tokens[:, :-1]).logits
    return F.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


def mamba_370m() -> tuple[nn.Module, Loss]:
    tokens = torch.randint(VOCABULARY, (8, 2049), device="cuda")
    return make_language_model(1024, 48, VOCABULARY), lambda model: predict(model, tokens)


def bimamba_stack() -> tuple[nn.Module, Loss]:
    """24 of Bi-Mamba2's layers, of width 768, each after torch's layer norm and beside a residual."""
    from ssd.modules import BiMamba2

    blocks = [nn.Sequential(nn.LayerNorm(768), BiMamba2(768, d_state=128)) for _ in range(24)]
    inputs = torch.randn(8, 2048, 768, device="cuda")

    def find_loss(model: nn.Module) -> Tensor:
        x = inputs
        with contextlib.redirect_stdout(io.StringIO()):  # The layer prints a shape.
            for block in model.children():
                x = x + block(x)
        return x.square().mean()

    return nn.ModuleList(blocks).cuda(), find_loss


@contextlib.contextmanager
def acting_as(peer: str) -> Iterator[None]:
    with eft.accelerate() if peer == "eft" else contextlib.nullcontext():
        yield


def take_step(model: nn.Module, find_loss: Loss) -> Tensor:
    model.zero_grad()
    with torch.autocast("cuda", torch.bfloat16):
        loss = find_loss(model)
    loss.backward()
    return loss.detach()


def profile_step(model: nn.Module, find_loss: Loss) -> dict[str, float]:
    """Milliseconds on the device, by kernel."""
    times: dict[str, float] = collections.defaultdict(float)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        take_step(model, find_loss)
        torch.cuda.synchronize()
    for event in profile.key_averages():
        is_product = re.search("nvjet|gemm|cutlass", event.key)
        times["matmuls" if is_product else event.key[:100]] += event.self_device_time_total / 1e3
    return times


def compare_steps(name: str, model: nn.Module, find_loss: Loss, shows_kernels: bool) -> None:
    peers = "upstream", "eft"
    gradients, peaks, rounds = {}, {}, {peer: [] for peer in peers}
    for peer in peers:
        with acting_as(peer):
            take_step(model, find_loss)
            model.zero_grad()
            torch.cuda.reset_peak_memory_stats()
            take_step(model, find_loss)
        peaks[peer] = torch.cuda.max_memory_allocated() / 2**20
        gradients[peer] = torch.cat(
            [p.grad.flatten() for p in model.parameters() if p.grad is not None]
        ).cpu()
    for _ in range(ROUNDS):
        for peer in peers:
            with acting_as(peer):
                rounds[peer].append(profile_step(model, find_loss))

    times = {peer: statistics.median(sum(each.values()) for each in rounds[peer]) for peer in peers}
    distance = (gradients["eft"] - gradients["upstream"]).norm() / gradients["upstream"].norm()
    speed, share = times["upstream"] / times["eft"], peaks["eft"] / peaks["upstream"]
    print(f"{name}: device ms {times['eft']:.1f}, upstream {times['upstream']:.1f}, {speed:.2f}x")
    print(f"{name}: peak MiB {peaks['eft']:.0f}, upstream {peaks['upstream']:.0f}, {share:.3f}")
    print(f"{name}: the gradients differ by {distance:.4f}", flush=True)
    for kernel, time in collections.Counter(rounds["eft"][-1]).most_common(24) if shows_kernels else ():
        print(f"  {time:7.2f}  {kernel}")


def draw_text(generator: torch.Generator) -> Tensor:
    """Each token follows from two earlier ones, but for a tenth that are noise."""
    tokens = torch.randint(16, (16, 513), generator=generator)
    is_noise = torch.rand(tokens.shape, generator=generator) < 0.1
    for place in range(6, tokens.shape[1]):
        rule = (tokens[:, place - 1] + tokens[:, place - 6] // 4) % 16
        tokens[:, place] = torch.where(is_noise[:, place], tokens[:, place], rule)
    return tokens.cuda()


def train(model: nn.Module, batches: list[Tensor]) -> Tensor:
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-3, fused=True), []
    for tokens in batches:
        losses.append(take_step(model, lambda model, tokens=tokens: predict(model, tokens)))
        optimizer.step()
    return torch.stack(losses)


def compare_losses() -> None:
    """The layers have the sizes of the 370M model's."""
    model, generator = make_language_model(1024, 4, 16), torch.Generator().manual_seed(0)
    batches, losses = [draw_text(generator) for _ in range(LOSS_STEPS)], {}
    for peer in "upstream", "eft":
        with acting_as(peer):
            losses[peer] = train(copy.deepcopy(model), batches)
        means = losses[peer].view(-1, 25).mean(1).tolist()
        print(f"loss, in means of 25 steps: {peer:9}", *(f"{mean:.4f}" for mean in means))
    print(
        f"loss: the largest difference at one step is {(losses['eft'] - losses['upstream']).abs().max():.4f}"
    )


def main() -> None:
    models = {"370m": mamba_370m, "bimamba": bimamba_stack}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="+", choices=[*models, "loss"])
    parser.add_argument("--kernels", action="store_true", help="also list where eft's time goes")
    options = parser.parse_args()
    adjust_triton_tuner(None)
    print(torch.cuda.get_device_name())
    for work in options.works:
        torch.manual_seed(0)
        if work == "loss":
            compare_losses()
        else:
            compare_steps(work, *models[work](), options.kernels)


if __name__ == "__main__":
    main()
