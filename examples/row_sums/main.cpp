// With no arguments, checks the tuned kernel. Otherwise this is `kiln`, with one more benchmark.
#include <cstdio>

#include "kiln/benchmark.h"
#include "kiln/command_line.h"
#include "kiln/kernel_check.h"
#include "kiln/ops.h"
#include "row_sums.h"

int main(int argc, char** argv) {
  kiln::register_benchmark(
      {.name = "row_sums",
       .formula = [](const auto& in) { return sum(in[0], {1}); },
       .variants = {{"naive", [](const auto& in, const auto&) { return naive_row_sums(in[0]); }},
                    {"warp",
                     [](const auto& in, const auto& at) { return warp_row_sums(in[0], at.at("block")); }},
                    {"wide",
                     [](const auto& in, const auto& at) { return wide_row_sums(in[0], at.at("block")); }},
                    {"algebra", [](const auto& in, const auto&) { return sum(in[0], {1}); }}},
       .shapes = {{16384, 1024}, {1024, 16384}},
       .precisions = {kiln::DType::fp32, kiln::DType::fp16},
       .axes = {{"block", {128, 256}}}});
  if (argc > 1) return kiln::run_command_line(argc, argv);

  const kiln::KernelCheck check =
      kiln::check_kernel([](const auto& in) { return wide_row_sums(in[0], 128); }, {{37, 328}});
  std::printf("row_sums: %s\n", check.message.c_str());
  return check.passed ? 0 : 1;
}
