"""Times kiln beside PyTorch on the same model, batch, precision and threads, in turns, and prints a table.

PyTorch is channels-last, with autocast, TF32, cuDNN's autotuner and its fused SGD. Its forms are:
  eager      as it comes
  malloc     with glibc told to keep freed pages, which spares a CPU step its page faults
  compiled   torch.compile, with that malloc too
  autotuned  torch.compile(mode="max-autotune"), which on a GPU adds CUDA graphs
"""

import argparse
import json
import os
from pathlib import Path

from comparison import contests
from comparison.rounds import play, table


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True, metavar="JOB")

    def add_job(name: str, summary: str, rounds: int = 3) -> argparse.ArgumentParser:
        job = jobs.add_parser(
            name, help=summary, description=summary, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        job.add_argument("--kiln", type=Path, default=contests.default_kiln(), help="the program")
        job.add_argument("--rounds", type=positive, default=rounds, help="turns for each program")
        job.add_argument("--only", choices=contests.PEERS, help="run this peer once, and print JSON")
        return job

    def add_device(job: argparse.ArgumentParser) -> None:
        cores = len(os.sched_getaffinity(0))
        job.add_argument("--device", choices=["cuda", "cpu"], default="cpu", help="for both")
        job.add_argument("--precision", choices=["fp32", "bf16", "fp16"], default="fp32", help="for both")
        job.add_argument("--threads", type=positive, default=cores, help="for both, on the CPU")
        job.add_argument("--tune-seconds", type=float, help="for kiln's trials of cuDNN's engines")
        job.add_argument("--peers", nargs="*", choices=contests.PEERS, default=["eager"], help="PyTorch's")

    for name, summary, steps in [
        ("step", "The training step, with Nesterov momentum and no EMA", 3),
        ("update", "The update alone: the overflow check, the optimizer and the EMA", 10),
        ("infer", "The forward pass, with batch norm folded", 3),
    ]:
        job = add_job(name, summary)
        add_device(job)
        job.add_argument("--model", nargs="+", default=["resnet50"], help="a table for each")
        job.add_argument("--num-classes", type=positive, help="by default the model's usual number")
        job.add_argument("--steps", type=positive, default=steps, help="timed in each turn")
        job.add_argument("--warmup", type=int, default=1, help="steps before those")
        if name == "update":
            job.set_defaults(batch_size=[2], img_size=64)  # They only make the gradients.
            job.add_argument("--opt", choices=["nesterov", "muon"], default="nesterov", help="muon is timm's")
        else:
            job.add_argument(
                "-b", "--batch-size", type=positive, nargs="+", default=[32], help="a table each"
            )
            job.add_argument("--img-size", type=positive, help="by default the model's usual side")

    job = add_job("input", "JPEG files to a batch of random resized crops, against torchvision", rounds=7)
    job.add_argument("data", type=Path, help="a folder of JPEG files, flat or in class folders")
    job.add_argument("--seconds", type=float, default=2, help="length of each turn")
    job.add_argument("--aa", help="a RandAugment string, which timm applies after torchvision's crop")

    job = add_job("train", "The time that the quickstart's recipe takes to reach its accuracy", rounds=1)
    add_device(job)
    job.add_argument("--data", type=Path, default=contests.FASHION_MNIST, help="gzipped IDX files")
    job.add_argument("--top1", type=float, default=90, help="what both must end at or above")

    job = add_job("airbench", "The CIFAR-10 speedrun, whole", rounds=1)
    add_device(job)
    job.add_argument("data", type=Path, help="a folder with train/ and test/, each of class folders")
    job.add_argument("--epochs", type=positive, default=8, help="for both")
    job.add_argument("-b", "--batch-size", type=positive, default=2000, help="for both")

    job = add_job("recipe", "rsb-a3, scaled down to a ResNet-8 on thumbnails, against the same in timm")
    add_device(job)
    job.add_argument("data", type=Path, help="a folder with train/ and test/, each of class folders")
    job.add_argument("--epochs", type=positive, default=4, help="for both")
    job.add_argument("-b", "--batch-size", type=positive, default=128, help="for both")
    job.add_argument("--seed", type=int, default=0, help="of the first round; each round has its own")
    return parser


def run_peer(args: argparse.Namespace) -> dict[str, float]:
    # Imported late: a parent that held PyTorch would count in its children's peak memory.
    if args.job == "input":
        from comparison.torch_input import measure
    elif args.job == "train":
        from comparison.torch_train import measure
    elif args.job == "airbench":
        from comparison.torch_airbench import measure
    elif args.job == "recipe":
        from comparison.torch_recipe import measure
    else:
        from comparison.torch_steps import measure
    return measure(args)


def main() -> None:
    args = make_parser().parse_args()
    if args.only:
        print(json.dumps(run_peer(args)))
        return
    for contest in contests.JOBS[args.job](args):
        print(table(contest, play(contest, args.rounds)), flush=True)
