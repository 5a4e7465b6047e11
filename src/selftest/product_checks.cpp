// The MatMul launch by itself, in every form: each operand plain or transposed, and its own or shared.
#include "kernels/elementwise.h"
#include "kernels/library.h"
#include "selftest/checks.h"
#include "selftest/trial.h"

namespace kiln::selftest {
namespace {

Buffer converted(Device& device, const Buffer& source, int64_t count, DType from, DType to) {
  Buffer result = device.allocate(count * size_of(to), Memory::device);
  device.run_now(KernelCall(
      kernels::Convert{.from = from, .to = to, .count = count, .x = source.get(), .y = result.get()}));
  return result;
}

Buffer uploaded(Device& device, const reference::Array& array, DType precision) {
  const Values values = values_of(array.values);
  const std::vector<float> floats(values.begin(), values.end());
  const Buffer buffer = device.allocate(floats.size() * sizeof(float), Memory::device);
  device.copy_now(buffer.get(), floats.data(), floats.size() * sizeof(float));
  return converted(device, buffer, std::ssize(floats), DType::fp32, precision);
}

Values downloaded(Device& device, const Buffer& buffer, int64_t count, DType precision) {
  std::vector<float> floats(count);
  device.copy_now(floats.data(), converted(device, buffer, count, precision, DType::fp32).get(),
                  count * sizeof(float));
  return {floats.begin(), floats.end()};
}

double product_error(Device& device, kernels::MatMul call) {
  Random random(7, RandomUse::synthetic);
  const reference::Tape tape(false);
  const auto matrices = [&](bool shared, int64_t rows, int64_t columns) {
    const Shape shape = shared ? Shape{rows, columns} : Shape{call.batch, rows, columns};
    return variables(shape, random_values(random, elements(shape), call.dtype));
  };
  const reference::Array a = matrices(call.shared_a, call.m, call.k);
  const reference::Array b = matrices(call.shared_b, call.k, call.n);
  const Values expected = values_of(matmul(a, b).values);

  const Buffer stored_a = uploaded(device, call.transpose_a ? transpose(a) : a, call.dtype);
  const Buffer stored_b = uploaded(device, call.transpose_b ? transpose(b) : b, call.dtype);
  const Buffer c = device.allocate_zeros(expected.size() * size_of(call.dtype));
  call.a = stored_a.get();
  call.b = stored_b.get();
  call.c = c.get();
  device.run_now(KernelCall(call));
  return relative_error(downloaded(device, c, std::ssize(expected), call.dtype), expected);
}

double error_over_transposes(Device& device, kernels::MatMul call) {
  double error = 0;
  for (const int form : {0, 1, 2, 3}) {
    call.transpose_a = form % 2 != 0;
    call.transpose_b = form / 2 != 0;
    error = worse(error, product_error(device, call));
  }
  return error;
}

}  // namespace

std::vector<Check> product_checks() {
  std::vector<Check> checks;
  for (const DType precision : kPrecisions) {
    const auto add = [&](const char* name, kernels::MatMul call) {
      call.dtype = precision;
      checks.push_back({name, precision, tolerance_for(precision),
                        [=](Device& device, Cluster&) { return error_over_transposes(device, call); }});
    };
    add("matmul_launch_batch_2", {.m = 5, .n = 11, .k = 19, .batch = 2});
    add("matmul_launch_batch_131", {.m = 3, .n = 2, .k = 5, .batch = 131});  // More than a CPU has threads.
    add("matmul_launch_shared_a", {.m = 5, .n = 11, .k = 19, .batch = 3, .shared_a = true});
    add("matmul_launch_shared_b", {.m = 5, .n = 11, .k = 19, .batch = 3, .shared_b = true});
  }
  return checks;
}

}  // namespace kiln::selftest
