// Usage: bench_chains
// Times chains of the algebra on the CPU, forward and backward, beside loops written by hand for each. The
// loops are made as kiln's own kernels are, and their results must match.
#include <fmt/format.h>

#include "cpu/tile.h"
#include "lab/piece_rig.h"
#include "lab/timer.h"
#include "step/devices.h"

namespace kiln::lab {
namespace {

using cpu::TileReader;
using cpu::TileWriter;

constexpr int kBatch = 32;
constexpr int kPixels = 56 * 56;
constexpr int kChannels = 128;
constexpr int kRun = 1024;  // Whole pixels, so that a vector can be laid out as long as a run.
constexpr int64_t kImageSize = int64_t{kPixels} * kChannels;

// y = f(x, other), where `other` is an image too, or a gate with a value for each image and channel.
struct Arrays {
  DType dtype;
  const void *x, *other, *dy;
  void *y, *dx, *d_other;
};

// Calls body(offset, x, other, dy) for each run of an image. Arrays that are null cost nothing.
template <class Body>
void along_image(int64_t image, DType dtype, const void* x, const void* other, const void* dy,
                 const Body& body) {
  TileReader read_x(dtype, x);
  TileReader read_other(dtype, other);
  TileReader read_dy(dtype, dy);
  for (int64_t offset = image * kImageSize; offset < (image + 1) * kImageSize; offset += kRun)
    body(offset, read_x(offset, kRun), read_other(offset, kRun), read_dy(offset, kRun));
}

// F has value(x, other), and its derivatives by_x and by_other, which share the value inner(x).
template <class F>
void forward_by_hand(const Arrays& a) {
  cpu::parallel_for(kBatch, [&](int64_t image) {
    TileWriter y(a.dtype, a.y);
    along_image(image, a.dtype, a.x, a.other, nullptr, [&](int64_t at, auto* x, auto* other, auto*) {
      y.each(at, kRun, [=](int i) { return F::value(x[i], other[i]); });
    });
  });
}

template <class F>
void backward_by_hand(const Arrays& a) {
  cpu::parallel_for(kBatch, [&](int64_t image) {
    TileWriter write_dx(a.dtype, a.dx);
    TileWriter write_d_other(a.dtype, a.d_other);
    along_image(image, a.dtype, a.x, a.other, a.dy, [&](int64_t at, auto* x, auto* other, auto* dy) {
      write_d_other(at, kRun, [&](float* d_other) {
        write_dx(at, kRun, [=](float* dx) {
          // In one loop with the rest, GCC does not vectorise tanh.
          alignas(64) float inner[kRun];
          if constexpr (F::kApart) {
#pragma omp simd
            for (int i = 0; i < kRun; ++i) inner[i] = F::inner(x[i]);
          }
#pragma omp simd
          for (int i = 0; i < kRun; ++i) {
            const float t = F::kApart ? inner[i] : F::inner(x[i]);
            const float by_x = F::by_x(x[i], other[i], t) * dy[i];
            d_other[i] = F::by_other(x[i], t) * dy[i];
            dx[i] = by_x;
          }
        });
      });
    });
  });
}

struct Multiply {
  static Tensor chain(Tensor x, Tensor other) { return x * other * 0.5F + x; }
  static float value(float x, float other) { return x * other * 0.5F + x; }
  static constexpr bool kApart = false;
  static float inner(float) { return 0; }
  static float by_x(float, float other, float) { return other * 0.5F + 1; }
  static float by_other(float x, float) { return x * 0.5F; }
};

struct SwiGlu {
  static Tensor chain(Tensor x, Tensor other) { return x * sigmoid(x) * other; }
  static float value(float x, float other) { return x * math::sigmoid(x) * other; }
  static constexpr bool kApart = false;
  static float inner(float x) { return math::sigmoid(x); }
  static float by_x(float x, float other, float s) { return s * (1 + x * (1 - s)) * other; }
  static float by_other(float x, float s) { return x * s; }
};

// GELU's approximation written out, and then a product: ten ops.
struct GeGlu {
  static Tensor chain(Tensor x, Tensor other) {
    return 0.5F * x * (1 + tanh(0.8F * (x + 0.045F * x * x * x))) * other;
  }
  static float inner(float x) { return math::tanh(0.8F * (x + 0.045F * x * x * x)); }
  static float value(float x, float other) { return 0.5F * x * (1 + inner(x)) * other; }
  static constexpr bool kApart = true;
  static float by_x(float x, float other, float t) {
    return 0.5F * (1 + t + x * (1 - t * t) * 0.8F * (1 + 0.135F * x * x)) * other;
  }
  static float by_other(float x, float t) { return 0.5F * x * (1 + t); }
};

// The end of squeeze-excite.
struct Gate {
  static Tensor chain(Tensor x, Tensor gate) { return x * sigmoid(gate); }

  static std::array<float, kRun> shares(const Arrays& a, int64_t image) {
    TileReader read(a.dtype, a.other);
    const float* gate = read(image * kChannels, kChannels);
    std::array<float, kRun> repeated{};
    for (int i = 0; i < kRun; ++i) repeated[i] = math::sigmoid(gate[i % kChannels]);
    return repeated;
  }

  static void forward(const Arrays& a) {
    cpu::parallel_for(kBatch, [&](int64_t image) {
      alignas(64) const std::array<float, kRun> share = shares(a, image);
      TileWriter y(a.dtype, a.y);
      along_image(image, a.dtype, a.x, nullptr, nullptr, [&](int64_t at, auto* x, auto*, auto*) {
        y.each(at, kRun, [&](int i) { return x[i] * share[i]; });
      });
    });
  }

  static void backward(const Arrays& a) {
    cpu::parallel_for(kBatch, [&](int64_t image) {
      alignas(64) const std::array<float, kRun> share = shares(a, image);
      alignas(64) std::array<float, kRun> sums{};
      TileWriter dx(a.dtype, a.dx);
      along_image(image, a.dtype, a.x, nullptr, a.dy, [&](int64_t at, auto* x, auto*, auto* dy) {
        dx.each(at, kRun, [&](int i) {
          sums[i] += dy[i] * x[i];
          return dy[i] * share[i];
        });
      });
      for (int i = kChannels; i < kRun; ++i) sums[i % kChannels] += sums[i];
      TileWriter(a.dtype, a.d_other).each(image * kChannels, kChannels, [&](int c) {
        return sums[c] * share[c] * (1 - share[c]);
      });
    });
  }
};

struct Contest {
  const char* name;
  Tensor (*chain)(Tensor, Tensor);
  void (*forward)(const Arrays&);
  void (*backward)(const Arrays&);
  Shape other = {kBatch, kPixels, kChannels};
};

template <class F>
Contest of_two_images(const char* name) {
  return {name, F::chain, forward_by_hand<F>, backward_by_hand<F>};
}

void hold(const Contest& contest, Device& device, DType dtype) {
  const auto trace = [&](Graph& graph) {
    const Tensor x = graph.temporary({dtype, {kBatch, kPixels, kChannels}});
    return std::vector{contest.chain(x, graph.temporary({dtype, contest.other}))};
  };
  const Piece piece = uncut({trace, {.precision = dtype, .training = true}});
  const PieceProgram compiled = compile(piece, true);
  PieceRig rig(device, piece, compiled);
  rig.fill(kUnitInterval, compiled);
  const PieceRig::Values expected = rig.run();
  const std::vector<Launch>& chain = rig.rig().launches();
  require(chain.size() == 2, "{} takes {} launches", contest.name, chain.size());

  const auto at = [&](const Place& place) { return rig.rig().address(place.span); };
  const auto cleared = [&](const Place& place) { return std::memset(at(place), 0, place.span.bytes); };
  const auto& in = compiled.inputs;
  const Arrays arrays{dtype,
                      at(in[0].values),
                      at(in[1].values),
                      at(compiled.results[0].seeds[0]),
                      cleared(compiled.results[0].values),
                      cleared(in[0].gradient.value()),
                      cleared(in[1].gradient.value())};
  const Launch by_hand[] = {[&] { contest.forward(arrays); }, [&] { contest.backward(arrays); }};
  for (const Launch& launch : by_hand) launch();
  double error = relative_error(rig.read_results()[0], expected.results[0]);
  for (const int i : {0, 1})
    error = worse(error, relative_error(rig.rig()[in[i].gradient.value()].read(), expected.gradients[i]));
  require(error <= tolerance_for(dtype), "{} differs from its loop by {:.2g}", contest.name, error);

  Timer timer(device, {.samples = 31});
  const std::vector<Measurement> times = timer.time({chain[0], by_hand[0], chain[1], by_hand[1]});
  fmt::print("{:<28}{:<6}", contest.name, name_of(dtype));
  for (const int pass : {0, 2})
    fmt::print("{:>9.2f}{:>9.2f}{:>7.2f}", 1e3 * times[pass].median, 1e3 * times[pass + 1].median,
               times[pass].median / times[pass + 1].median);
  fmt::print("\n");
}

void hold_all() {
  Cluster alone;
  const std::unique_ptr<Device> device = open_device("cpu", {}, alone);
  fmt::print("{:<34}{:>25}{:>25}\n", "ms: chain, by hand, ratio", "forward", "backward");
  for (const Contest& contest :
       {of_two_images<Multiply>("x * y * 0.5 + x"), of_two_images<SwiGlu>("x * sigmoid(x) * y"),
        of_two_images<GeGlu>("GELU by tanh, times y"),
        Contest{"x * sigmoid(gate)", Gate::chain, Gate::forward, Gate::backward, {kBatch, 1, kChannels}}}) {
    for (const DType dtype : {DType::fp32, DType::bf16}) hold(contest, *device, dtype);
  }
}

}  // namespace
}  // namespace kiln::lab

int main() {
  try {
    kiln::lab::hold_all();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
