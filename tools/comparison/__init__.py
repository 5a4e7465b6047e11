"""The parts of tools/compare and tools/gpu-check. Only the torch_* modules import PyTorch."""
