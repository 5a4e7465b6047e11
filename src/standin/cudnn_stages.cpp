#include "standin/cudnn_stages.h"

namespace kiln::standin {
namespace {

using Arrays = std::vector<std::vector<float>>;
using Kind = Stage::Kind;

/// The second operand has the first one's shape, or a value for each channel.
Arrays pointwise(Kind kind, Arrays in) {
  std::vector<float>& x = in[0];
  for (size_t i = 0; i < x.size(); ++i) {
    const float other = in.back()[i % in.back().size()];
    if (kind == Kind::add) x[i] += other;
    if (kind == Kind::subtract) x[i] -= other;
    if (kind == Kind::multiply) x[i] *= other;
    if (kind == Kind::relu) x[i] = x[i] > 0 ? x[i] : 0;
    if (kind == Kind::relu_gradient) x[i] = x[i] > 0 ? other : 0;
  }
  return {x};
}

std::vector<float> sum_by_channel(size_t count, size_t channels, const auto& term) {
  std::vector<double> sums(channels);
  for (size_t i = 0; i < count; ++i) sums[i % channels] += term(i, i % channels);
  return {sums.begin(), sums.end()};
}

Arrays statistics(const std::vector<float>& x, size_t channels) {
  return {sum_by_channel(x.size(), channels, [&](size_t i, size_t) { return x[i]; }),
          sum_by_channel(x.size(), channels, [&](size_t i, size_t) { return x[i] * x[i]; })};
}

Arrays norm_gradients(const Arrays& in, size_t channels) {
  const std::vector<float>&x = in[0], &dy = in[1], &mean = in[2], &inverse = in[3], &scale = in[4];
  Arrays out{sum_by_channel(x.size(), channels, [&](size_t i, size_t) { return dy[i]; }),
             sum_by_channel(x.size(), channels,
                            [&](size_t i, size_t c) { return dy[i] * (x[i] - mean[c]) * inverse[c]; })};
  out.resize(5, std::vector<float>(channels));
  const float rows = static_cast<float>(x.size()) / static_cast<float>(channels);
  for (size_t c = 0; c < channels; ++c) {
    out[2][c] = scale[c] * inverse[c];
    out[3][c] = -out[2][c] * inverse[c] * out[1][c] / rows;
    out[4][c] = -out[2][c] * out[0][c] / rows - out[3][c] * mean[c];
  }
  return out;
}

}  // namespace

void Stage::run(const Addresses& addresses) const {
  Arrays in;
  for (const Tensor& input : inputs) in.push_back(gather(input.layout, addresses.at(input.uid)));
  const size_t channels = inputs[0].layout.sizes[3];
  const Arrays out = kind == Kind::statistics       ? statistics(in[0], channels)
                     : kind == Kind::norm_gradients ? norm_gradients(in, channels)
                                                    : pointwise(kind, in);
  for (size_t i = 0; i < outputs.size(); ++i)
    scatter(out[i], 1, 0, outputs[i].layout, addresses.at(outputs[i].uid));
}

}  // namespace kiln::standin
