"""Budgets for the machine code of a step's hot kernels on an H100. The source shows none of this."""

import sys
from pathlib import Path

import pytest
from data_support import KILN

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/lib"))
import sass  # noqa: E402

# At most so many registers, and at least so many 16-byte loads in flight. With the blocks that those
# registers allow, each SM then has 32 KB or more on its way, where 3 TB/s needs about 20.
BUDGETS = {
    "channel_moments<T, 8, BatchNormCoefficients>": (80, 4),
    "channel_moments<T, 8, RawMoments>": (80, 4),
    "centre_channels<T, 8>": (80, 4),
    "channel_affine<T, 8, 0, 0>": (128, 8),
    "channel_affine<T, 8, 0, 1>": (80, 4),
    "channel_affine<T, 8, 0, 2>": (80, 4),
    "channel_gradient_sums<T, 8, 0, 0>": (128, 4),
    "channel_gradient_sums<T, 8, 0, 1>": (80, 4),
    "channel_gradient_sums<T, 8, 0, 2>": (80, 3),
    "shortcut_gradient_sums<T, 8, 0, 3>": (128, 4),
    "shortcut_gradient_sums<T, 8, 0, 4>": (80, 3),
    "batch_norm_gradient<T, 8, 0>": (80, 4),
    "paired_norm_gradient<T, 8>": (128, 4),
    "norm_pool<T, 8, 0, true>": (128, 9),
    "norm_pool_gradient<T, 8, true>": (80, 5),
    "product_affine<T, false, 0>": (168, 8),
    "product_affine<T, true, 0>": (168, 8),
    "product_sums<T, false, 0>": (168, 8),
    "product_sums<T, true, 0>": (168, 8),
    "product_affine<T, false, 1>": (168, 8),
    "product_sums<T, false, 1>": (168, 8),
    "product_image_sums<T>": (168, 8),
    "image_sums<T, 8>": (80, 4),
    "gate_images<T, 8>": (128, 8),
    "gate_gradient<T, 8>": (128, 4),
    # Its loads are of 8 bytes, so only its vectors of coefficients are counted.
    "gate_sums<T, 4>": (128, 4),
    # These two fetch a row while they use the last, and have 16 KB on its way.
    "layer_norm<T>": (64, 1),
    "layer_norm_gradient<T>": (128, 2),
    # One instance serves every storage type. The loads are a tile's in fp32, and a block is 128 threads.
    "depthwise::depthwise_forward<3, 1>": (96, 6),
    "depthwise::depthwise_forward<3, 2>": (96, 10),
    "depthwise::depthwise_forward<5, 1>": (96, 8),
    "depthwise::depthwise_forward<5, 2>": (96, 12),
    "depthwise::depthwise_forward<7, 1>": (96, 10),
    "depthwise::depthwise_forward<7, 2>": (128, 14),
    "depthwise::depthwise_backward<3, 1>": (128, 6),
    "depthwise::depthwise_backward<3, 2>": (128, 4),
    "depthwise::depthwise_backward<5, 1>": (168, 8),
    "depthwise::depthwise_backward<5, 2>": (128, 4),
    "depthwise::depthwise_backward<7, 1>": (168, 10),
    "depthwise::depthwise_backward<7, 2>": (168, 4),
}
DIVIDING = "fit_matrices"


@pytest.fixture(scope="module")
def kernels():
    names = "|".join(name.replace("<T", "<(bf|fp)16") for name in BUDGETS)
    found = sass.kernels_in(KILN, f"^({names}|{DIVIDING})$")
    if not found:
        pytest.skip("this build has no code for sm_90")
    return found


@pytest.mark.parametrize("storage", ["bf16", "fp16"])
@pytest.mark.parametrize("name", BUDGETS)
def test_a_hot_kernel_keeps_its_budget(kernels, name, storage):
    kernel = kernels[name.replace("<T", f"<{storage}")]
    registers, loads = BUDGETS[name]
    assert kernel.registers <= registers
    assert kernel.loads_in_flight >= loads
    assert kernel.divisions == 0


def test_a_division_is_seen(kernels):
    assert kernels[DIVIDING].divisions > 0


def test_a_load_is_in_flight_only_until_it_or_a_later_one_is_used():
    lines = ["LDG.E.128 R4, [R2]", "LDG.E.128 R8, [R2]", "FADD R0, R0, R11", "LDG.E.128 R12, [R2]"]
    code = [sass.Instruction(16 * i, *line.split(" ", 1)) for i, line in enumerate(lines)]
    assert sass.loads_in_flight(code) == 2
    assert sass.loads_in_flight(code[:2] + code[3:]) == 3
