// The CUDA runtime: kernel launches, which the emulator runs.
#include <boost/core/demangle.hpp>

#include "emulator/launch.h"
#include "standin/runtime.h"

using namespace kiln::standin;

void kiln::emulator::submit(Grid grid, const std::type_info& signature,
                            const std::vector<const void*>& pointer_arguments, cudaStream_t stream) {
  cuda_call("kernel launch", [&](Runtime& runtime) {
    const std::string shape = fmt::format("<<<({}, {}, {}), ({}, {}, {})>>>", grid.blocks.x, grid.blocks.y,
                                          grid.blocks.z, grid.threads.x, grid.threads.y, grid.threads.z);
    expect(within_limits(grid.blocks, grid.threads), cudaErrorInvalidConfiguration,
           "{} is empty or beyond the device's limits", shape);
    runtime.require_stream_on(current_device, stream);
    if (runtime.settings.machine.compute_capability < runtime.settings.machine.oldest_built_for)
      decline(cudaErrorNoKernelImageForDevice, "the kernel was built for newer cards");

    ++runtime.counters.kernel_launches;
    Work work{.name = fmt::format("the kernel {} {}", boost::core::demangle(signature.name()), shape)};
    // An emulated kernel could follow a pointer into the host's memory, where a real one would fault.
    for (const void* pointer : pointer_arguments) {
      if (pointer != nullptr) work.operands.push_back({"a pointer argument", pointer, 0});
    }
    work.run = [&runtime, grid = std::move(grid)] {
      if (const auto fault = run(grid, runtime.scheduler.draw())) refuse(fault->status, "{}", fault->why);
    };
    runtime.streams.enqueue(stream, std::move(work));
  });
}
