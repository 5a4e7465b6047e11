"""Each rule of the fused update against PyTorch's or timm's, in float64, over 100 steps."""

import math
import subprocess
from functools import partial

import paper_rules
import prodigyopt
import pytest
import schedulefree
import timm.optim
import timm.optim.muon
import torch
from manual import ROOT
from safetensors.torch import load_file, save_file
from step_support import BIN, relative_error

STEPS = 100
SHAPES = {
    "stem.bias": (3,),
    "stem.weight": (9, 15),
    "body.weight": (33, 70),
    "head.bias": (70,),
    "head.weight": (4, 16),
}
DECAY = 0.05
DEVICES = ["cpu", "cuda"] if (BIN / "kiln_standin").exists() else ["cpu"]


class Drift(torch.optim.Optimizer):
    """The rule of that name in user_rules.cu."""

    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                p -= group["lr"] * (p.grad + 1) * (p.norm() + p.grad.norm()) / (p.grad + 1).norm()


def in_timm(name, **flags):
    """What timm's train.py makes of --opt and the flags that go with it."""
    return partial(timm.optim.create_optimizer_v2, opt=name, **flags)


def muon_in_float64(groups, lr, nesterov=False, **flags):
    """Only the matrices take Nesterov's form, since timm's AdamW would turn into NAdamW."""
    groups = [group | {"nesterov": nesterov and group["params"][0].ndim > 1} for group in groups]
    return timm.optim.create_optimizer_v2(groups, "muon", lr=lr, **({"momentum": 0.95} | flags))


def schedule_free(groups, lr):
    optimizer = schedulefree.AdamWScheduleFree(groups, lr=lr)
    optimizer.train()
    return optimizer


@pytest.fixture(autouse=True)
def exact_newton_schulz(monkeypatch):
    rounds = partial(timm.optim.muon.zeropower_via_newtonschulz, dtype=torch.float64)
    monkeypatch.setattr(timm.optim.muon, "zeropower_via_newtonschulz", rounds)


# kiln's flags, the peer, and the peak learning rate.
RULES = {
    "nesterov": (partial(torch.optim.SGD, momentum=0.9, nesterov=True), 0.02),
    "sgd": (in_timm("sgd"), 0.02),
    "sgd --momentum 0.5": (in_timm("sgd", momentum=0.5), 0.02),
    "momentum": (in_timm("momentum"), 0.02),
    "gd": (torch.optim.SGD, 0.1),
    "adam": (in_timm("adam"), 0.01),
    "adam --opt-betas 0.5 0.9 --opt-eps 0.01": (in_timm("adam", betas=(0.5, 0.9), eps=0.01), 0.01),
    "adamw": (in_timm("adamw"), 0.01),
    "rmsprop": (in_timm("rmsprop"), 0.001),
    "rms --momentum 0 --opt-kwargs alpha=0.99": (torch.optim.RMSprop, 0.01),
    "rmsprop --momentum 0.5 --opt-kwargs alpha=0.8 eps=1e-3": (
        in_timm("rmsprop", momentum=0.5, alpha=0.8, eps=1e-3),
        0.01,
    ),
    "rmsproptf": (in_timm("rmsproptf"), 0.001),
    "rmsproptf --momentum 0 --opt-eps 1e-3": (in_timm("rmsproptf", momentum=0, eps=1e-3), 0.01),
    "adadelta": (in_timm("adadelta"), 1.0),
    "adadelta --opt-kwargs rho=0.95,eps=1e-4": (in_timm("adadelta", rho=0.95, eps=1e-4), 1.0),
    "lion": (in_timm("lion"), 0.01),
    "lars": (in_timm("lars"), 3.0),
    "lars --opt-kwargs trust_coeff=0.02": (in_timm("lars", trust_coeff=0.02), 0.3),
    "lamb": (in_timm("lamb"), 0.02),
    "lamb --clip-grad 0": (in_timm("lamb", max_grad_norm=None), 0.02),
    "cadamw": (in_timm("cadamw"), 0.01),
    "adopt": (in_timm("adopt"), 0.01),
    "ademamix": (paper_rules.AdEMAMix, 0.01),
    "ademamix --opt-kwargs beta3=0.99,alpha=8,warmup=60": (
        partial(paper_rules.AdEMAMix, beta3=0.99, alpha=8, warmup=60),
        0.01,
    ),
    "schedulefree": (schedule_free, 0.01),
    "prodigy": (prodigyopt.Prodigy, 1.0),
    "muon": (muon_in_float64, 0.01),
    "muon --momentum 0.8 --opt-kwargs nesterov=True rounds=7": (
        partial(muon_in_float64, nesterov=True, momentum=0.8, ns_steps=7),
        0.01,
    ),
    "soap": (paper_rules.Soap, 0.01),
    "soap --opt-kwargs refresh_every=3,max_side=33": (partial(paper_rules.Soap, every=3, max_side=33), 0.01),
    "clion": (in_timm("clion"), 0.01),
    "adabelief": (partial(timm.optim.AdaBelief, rectify=False), 0.01),
    "drift": (Drift, 0.01),
}


# Its distance grows a millionfold by feeding on itself, and so do the first steps' rounding errors.
BOUNDS = {"prodigy": 1e-4}


class Problem:
    """First weights, and a gradient and a learning rate for each step."""

    def __init__(self, lr, gradient_dtype=torch.float32, shapes=SHAPES):
        generator = torch.Generator().manual_seed(0)
        draw = partial(torch.randn, generator=generator)
        self.weights = {name: 0.2 * draw(shape) for name, shape in shapes.items()}
        self.weights["head.weight"].zero_()  # As a residual branch starts, and where a trust ratio is 0 / x.
        self.gradients = {
            name: (0.1 * (draw(shape) + draw(STEPS, *shape))).to(gradient_dtype).float()
            for name, shape in shapes.items()
        }
        self.rates = torch.tensor([lr * (1.1 + math.cos(math.pi * t / STEPS)) / 2 for t in range(STEPS)])

    def give_a_minimum(self, make):
        """Adds the pull of a bowl along the peer's path. On an endless slope Prodigy's distance overflows."""

        def pull(step, weights):
            for name, first in self.weights.items() if step < STEPS else []:
                self.gradients[name][step] += 0.3 * (weights[name] - first).float()

        self.in_torch(make, after_step=pull)

    def in_kiln(self, folder, device, flags):
        tensors = {f"weight.{name}": value for name, value in self.weights.items()}
        tensors |= {f"gradient.{name}": value for name, value in self.gradients.items()}
        save_file(tensors | {"lr": self.rates}, folder / "in")
        options = f"--device {device} --threads 2 --precision fp32 --no-tf32 --weight-decay {DECAY} {flags}"
        subprocess.run(
            [BIN / "rule_driver", "run", folder / "in", folder / "out", *options.split()], check=True
        )
        return load_file(folder / "out")

    def in_torch(self, make, groups=None, after_step=lambda step, weights: None):
        weights = {name: value.double() for name, value in self.weights.items()}
        own = [
            {"params": [p], "factor": 1, "weight_decay": DECAY * (p.ndim > 1)} | (groups or {}).get(name, {})
            for name, p in weights.items()
        ]
        optimizer = make(own, lr=1.0)
        for step, lr in enumerate(self.rates.tolist()):
            if not all(gradient[step].isfinite().all() for gradient in self.gradients.values()):
                continue
            for name, p in weights.items():
                p.grad = self.gradients[name][step].double()
            for group in optimizer.param_groups:
                group["lr"] = lr * group["factor"]
            optimizer.step()
            after_step(step + 1, weights)
        return weights

    def error(self, actual, expected, prefix="weight."):
        """The worst tensor's, as a share of how far it went."""
        errors = [
            relative_error(actual[prefix + n] - first, expected[n] - first)
            for n, first in self.weights.items()
        ]
        return torch.tensor(errors).max().item()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("flags", RULES)
def test_rule_matches_its_peer(flags, device, tmp_path):
    make, lr = RULES[flags]
    problem = Problem(lr)
    if flags == "prodigy":
        problem.give_a_minimum(make)
    actual = problem.in_kiln(tmp_path, device, f"--opt {flags}")
    assert problem.error(actual, problem.in_torch(make)) < BOUNDS.get(flags, 2e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("flags", ["adam", "lamb", "schedulefree", "prodigy", "muon", "soap"])
def test_a_skipped_step_counts_for_nothing(flags, device, tmp_path):
    make, lr = RULES[flags]
    problem = Problem(lr)
    problem.gradients["body.weight"][0, 5, 5] = math.inf
    problem.gradients["stem.bias"][3, 0] = math.nan
    problem.gradients["stem.bias"][12, 0] = math.nan  # Where SOAP's second refresh would be due.
    if flags == "prodigy":
        problem.give_a_minimum(make)
    actual = problem.in_kiln(tmp_path, device, f"--opt {flags}")
    assert problem.error(actual, problem.in_torch(make)) < BOUNDS.get(flags, 2e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_schedule_free_evaluates_the_average_through_a_warm_up(device, tmp_path):
    problem = Problem(0.01)
    problem.rates[:20] *= torch.arange(20) / 20
    made = []
    weights = problem.in_torch(lambda groups, lr: made.append(schedule_free(groups, lr)) or made[0])
    actual = problem.in_kiln(tmp_path, device, "--opt schedulefree")
    assert problem.error(actual, weights) < 2e-5
    made[0].eval()
    assert problem.error(actual, weights, "evaluated.") < 2e-5


@pytest.mark.parametrize("device", DEVICES)
def test_a_group_takes_another_rule(device, tmp_path):
    problem = Problem(0.01)
    flags = r"--opt muon --param-group ^head:opt=lion,beta1=0.8 --param-group ^stem\.w:momentum=0.5"
    actual = problem.in_kiln(tmp_path, device, flags)
    expected = problem.in_torch(muon_in_float64, {"stem.weight": {"momentum": 0.5}})
    lion = problem.in_torch(in_timm("lion", betas=(0.8, 0.99)))
    assert (
        problem.error(actual, expected | {name: lion[name] for name in ["head.bias", "head.weight"]}) < 2e-5
    )


@pytest.mark.parametrize("device", DEVICES)
def test_muon_takes_the_filters_that_timm_gives_it(device, tmp_path):
    filters = {"a.weight": (12, 5, 3, 3), "tall.weight": (40, 6, 1, 1), "depthwise.weight": (8, 1, 3, 3)}
    problem = Problem(0.01, shapes=filters | {"head.weight": (3, 16)})
    assert (
        problem.error(problem.in_kiln(tmp_path, device, "--opt muon"), problem.in_torch(muon_in_float64))
        < 2e-5
    )


def test_muon_is_short():
    assert len((ROOT / "include/kiln/rules/muon.h").read_text().splitlines()) <= 40


@pytest.mark.parametrize("device", DEVICES)
def test_groups_set_the_rate_and_the_decay_and_the_later_wins(device, tmp_path):
    problem = Problem(0.01)
    flags = (
        r"--param-group ^(?:stem|head)\.:lr-factor=0.1,weight-decay=0.3 --param-group head.w{1,2}:lr-factor=4"
    )
    slow = {"factor": 0.1, "weight_decay": 0.3}
    groups = {"stem.bias": slow, "stem.weight": slow, "head.bias": slow, "head.weight": slow | {"factor": 4}}
    actual = problem.in_kiln(tmp_path, device, f"--opt adamw {flags}")
    assert problem.error(actual, problem.in_torch(torch.optim.AdamW, groups)) < 2e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_half_gradients_lose_nothing_more_than_backward_has(precision, dtype, device, tmp_path):
    problem = Problem(0.02, dtype)
    problem.gradients["body.weight"][7, 32, 69] = math.inf
    actual = problem.in_kiln(tmp_path, device, f"--opt lamb --precision {precision} --half-gradients")
    assert problem.error(actual, problem.in_torch(timm.optim.Lamb)) < 2e-5


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_moments_stay_near_exact_ones(device, tmp_path):
    problem = Problem(0.01)
    actual = problem.in_kiln(tmp_path, device, "--opt adam --bf16-moments")
    assert 1e-4 < problem.error(actual, problem.in_torch(torch.optim.Adam)) < 2e-2


@pytest.mark.parametrize("device", DEVICES)
def test_the_ema_moves_every_seventh_step_by_the_decay_of_seven(device, tmp_path):
    problem = Problem(0.1)
    average = {name: value.double() for name, value in problem.weights.items()}

    def follow(step, weights):
        if step % 7 == 0:
            for name, value in weights.items():
                average[name].lerp_(value, 1 - min(0.9, (1 + step) / (10 + step)) ** 7)

    problem.in_torch(torch.optim.SGD, after_step=follow)
    actual = problem.in_kiln(tmp_path, device, "--opt gd --model-ema-decay 0.9 --model-ema-steps 7")
    assert problem.error(actual, average, "ema.") < 2e-5
