#include "runtime/plan.h"

#include <cstring>

#include "base/check.h"

namespace kiln {

Plan::Plan(Device& device, Program program, Regions shared, bool capture)
    : device_(device),
      program_(std::move(program)),
      regions_(std::move(shared)),
      input_bytes_(program_.extent(Region::inputs)),
      capture_(capture) {
  regions_[Region::inputs] = device_.allocate(input_bytes_, Memory::device);
  regions_[Region::outputs] = device_.allocate(program_.extent(Region::outputs), Memory::device);
  regions_[Region::ticket] = device_.allocate_zeros(kAlignment);
  for (Slot& slot : slots_) {
    slot.small_inputs = device_.allocate(kSmallInput * program_.inputs.size(), Memory::pinned);
    slot.staging = device_.allocate(input_bytes_, Memory::device);
    for (const Span& output : program_.outputs)
      slot.outputs.push_back(device_.allocate(output.bytes, Memory::pinned));
    slot.done = device_.make_fence();
  }
  for (const Step& step : program_.steps) launches_.push_back(prepare(step));
  run_ = [this] {
    for (const Launch& launch : launches_) launch();
  };
}

Plan::~Plan() {
  // Runs in flight still use this plan's buffers. After a failure a peer may be gone, and waiting would hang.
  if (std::uncaught_exceptions() > 0) return;
  try {
    while (in_flight() > 0) collect();
  } catch (const Error&) {  // Nobody wants these results.
  }
}

size_t Plan::own_bytes(const Program& program) {
  return (1 + kMaxInFlight) * program.extent(Region::inputs) + program.extent(Region::outputs);
}

std::byte* Plan::address(const Span& span) const { return regions_.at(span.region).get() + span.offset; }

Launch Plan::prepare(const Step& step) const {
  KernelCall call = step.call;
  for (const Step::Operand& operand : step.operands) call.bind(operand.field, address(operand.span));
  const std::string label = fmt::format("{} {}", step.layer, call.name());
  Launch launch;
  try {
    launch = device_.annotate(device_.prepare(call, step.stream), label);
  } catch (const Error& error) {
    fail("{}: {}", label, error.what());
  }
  if (!step.waits) return launch;
  return [&device = device_, launch, stream = step.stream] {
    device.order(stream == Stream::compute ? Stream::comm : Stream::compute, stream);
    launch();
  };
}

void Plan::upload(const Slot& slot, std::span<const void* const> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Span& span = program_.inputs[i];
    const void* source = inputs[i];
    if (span.bytes <= kSmallInput)
      source = std::memcpy(slot.small_inputs.get() + i * kSmallInput, source, span.bytes);
    device_.copy(slot.staging.get() + span.offset, source, span.bytes, Stream::copy);
  }
  device_.order(Stream::copy, Stream::compute);
  device_.copy(regions_.at(Region::inputs).get(), slot.staging.get(), input_bytes_, Stream::compute);
}

void Plan::submit(std::span<const void* const> inputs) {
  require(inputs.size() == program_.inputs.size(), "the plan takes {} inputs, not {}", program_.inputs.size(),
          inputs.size());
  require(in_flight() < kMaxInFlight, "collect a run before submitting another");
  // The first run is launch by launch: libraries load their kernels on first use, which a capture forbids.
  if (capture_ && submitted_ == 1) run_ = device_.capture(run_);

  const Slot& slot = slots_[submitted_ % kMaxInFlight];
  upload(slot, inputs);
  run_();
  for (size_t i = 0; i < slot.outputs.size(); ++i) {
    device_.copy(slot.outputs[i].get(), address(program_.outputs[i]), program_.outputs[i].bytes,
                 Stream::compute);
  }
  slot.done->record();
  ++submitted_;
}

void Plan::collect() {
  require(in_flight() > 0, "no run is in flight");
  slots_[collected_++ % kMaxInFlight].done->wait();
}

}  // namespace kiln
