"""PyTorch's side of the input job: torchvision and Pillow on one core, from files to a uint8 batch."""

import itertools
import time
from argparse import Namespace

import torch
from PIL import Image
from torchvision import transforms

from comparison.contests import INPUT_BATCH, INPUT_SIZE, jpeg_files


def measure(args: Namespace) -> dict[str, float]:
    torch.set_num_threads(1)
    steps = [transforms.RandomResizedCrop(INPUT_SIZE), transforms.RandomHorizontalFlip()]
    if args.aa:
        from timm.data import rand_augment_transform

        # Bilinear, as the crop is on both sides. It is the faster of timm's two filters.
        steps.append(rand_augment_transform(args.aa, {"interpolation": Image.Resampling.BILINEAR}))
    transform = transforms.Compose([*steps, transforms.PILToTensor()])
    # Channels-last like the tensors that come from Pillow, which spares the peer a transposition.
    batch = torch.empty(INPUT_BATCH, INPUT_SIZE, INPUT_SIZE, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    paths = itertools.cycle(jpeg_files(args.data))

    def rate(seconds: float) -> float:
        images = 0
        started = time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds or images == 0:
            for i in range(INPUT_BATCH):
                with Image.open(next(paths)) as image:
                    batch[i] = transform(image.convert("RGB"))
            images += INPUT_BATCH
        return images / elapsed

    rate(args.seconds / 10)
    return {"images_per_s": rate(args.seconds)}
