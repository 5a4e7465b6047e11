"""The same training steps in kiln (through step_driver) and in PyTorch, in float64."""

import os
import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

BIN = Path(os.environ.get("KILN_BIN", "build/bin"))
MEAN = torch.tensor([0.485, 0.456, 0.406]).double()
STD = torch.tensor([0.229, 0.224, 0.225]).double()


def random_batches(steps, batch, size, classes):
    generator = torch.Generator().manual_seed(1)
    images = torch.randint(0, 256, (steps, batch, size, size, 3), generator=generator)
    return images, torch.randint(0, classes, (steps, batch), generator=generator)


def normalized(pixels):
    return ((pixels.double() / 255 - MEAN) / STD).permute(0, 3, 1, 2)


def kiln_steps(name, model, images, labels, folder, **settings):
    tensors = {key: value.float().contiguous() for key, value in model.state_dict().items()}
    tensors |= {"images": images.float(), "labels": labels.float()}
    save_file(tensors, folder / "in.safetensors", {key: str(value) for key, value in settings.items()})
    subprocess.run(
        [BIN / "step_driver", name, folder / "in.safetensors", folder / "out.safetensors"], check=True
    )
    return load_file(folder / "out.safetensors")


def torch_steps(model, images, labels, lr, weight_decay, smoothing, before_step=lambda model, pixels: None):
    """Returns what kiln_steps does."""
    with torch.no_grad():
        out = {"logits": model.double().eval()(normalized(images[0]))}
    model.train()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.SGD(groups, lr=lr, momentum=0.9, nesterov=True)
    losses = []
    for step, (pixels, targets) in enumerate(zip(images, labels, strict=True)):
        before_step(model, pixels)
        optimizer.zero_grad()
        logits = model(normalized(pixels))
        loss = torch.nn.functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        loss.backward()
        losses.append(loss.item())
        out |= {f"{step}.gradient.{key}": p.grad.clone() for key, p in model.named_parameters()}
        optimizer.step()
        out |= {
            f"{step}.weight.{key}": v.clone()
            for key, v in model.state_dict().items()
            if v.is_floating_point()
        }
    return out | {"losses": torch.tensor(losses, dtype=torch.float64)}


def relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm().clamp(min=1e-12)).item()
