// What a GPU's libraries need of channels: whole vectors of them, and a stem in cells. The CPU is given the
// same rewrites here.
#include "harness/cases.h"

namespace kiln::harness {
namespace {

constexpr int kGpuMultiple = 8;

void add_odd_widths(Cases& cases) {
  const std::vector<CaseInput> inputs{{{2, 6, 8, 5}},
                                      {{18, 3, 3, 5}, Kind::activation, 0, 0.2},
                                      {{18}, Kind::vector, 1, 0.5},
                                      {{18}, Kind::vector},
                                      {{18}, Kind::constant, 4, 0.5},
                                      {{3, 1, 1, 18}, Kind::activation, 0, 0.2},
                                      {{3}, Kind::vector}};
  const auto add = [&](const char* name, const auto& formula) -> OpCase& {
    OpCase& op = cases.add(name, inputs, formula);
    op.channel_multiple = kGpuMultiple;
    return op;
  };
  const auto first = [](const auto& in) {
    return batch_norm(conv2d(in[0], in[1], {.padding = 1}), {in[2], in[3], in[4], in[4]});
  };
  // A sigmoid leaves a half in the padding, and a logarithm would find a zero there.
  const auto smooth = [=](const auto& in) { return add_bias(conv2d(sigmoid(first(in)), in[5], {}), in[6]); };
  add("padded_layers", smooth);
  add("padded_running_statistics", smooth).training = false;
  add("padded_until_a_formula", [=](const auto& in) {
    const auto y = first(in);
    return conv2d(log(y * y + 1.0F) / (y * y + 1.0F) + mean(y, {3}, true), in[5], {});
  });
  add("padded_resolutions", [=](const auto& in) {
    const auto y = relu(first(in));
    return conv2d(relu(y + upsample_nearest(max_pool(y, {.size = 2}), 2)), in[5], {});
  }).any_precision = false;
}

double stem_error(Device& device, DType precision, const Shape& filter_shape, ConvGeometry geometry) {
  const Shape shape{2, 19, 22, filter_shape.back()};
  Random random(4, RandomUse::synthetic);
  std::vector<uint8_t> pixels(elements(shape));
  for (uint8_t& pixel : pixels) pixel = static_cast<uint8_t>(random.bits());
  const std::vector<ImageMix> mixes{{.partner = 1, .weight = 0.7F},
                                    {.partner = 0, .left = 3, .top = 5, .right = 20, .bottom = 9}};
  const OpCase op{.inputs = {{filter_shape, Kind::activation, 0, 0.2}},
                  .oracle = [&](const std::vector<reference::Array>& in) {
                    return conv2d(
                        normalize_images(variables(shape, {pixels.begin(), pixels.end()}), {}, mixes), in[0],
                        geometry);
                  }};
  const std::vector<Values> inputs = case_inputs(op, precision);
  const CaseResults expected = run_oracle(op, inputs, precision);

  Trial trial(device, precision, true);
  trial.graph().options().target.channel_multiple = kGpuMultiple;
  const Tensor filter = trial.feed(filter_shape, inputs[0], precision);
  const Tensor images = trial.feed_bytes({DType::uint8, shape}, pixels);
  const Tensor y =
      conv2d(normalize_images(images, {}, trial.feed_bytes(records<ImageMix>(2), mixes)), filter, geometry);
  const Tensor seed = trial.feed(y.shape(), case_weights(elements(y.shape()), precision), precision);
  const CaseResults actual = trial.run_with_gradients({y}, {y, seed, {filter}});
  return worse(relative_error(actual[0], expected[0]), relative_error(actual[1], expected[1]));
}

}  // namespace

void padding_cases(Cases& cases) {
  add_odd_widths(cases);
  cases.check("stem_in_cells", stem_error, Shape{8, 7, 7, 3}, ConvGeometry{.stride = 2, .padding = 3});
  cases.check("stem_in_cells_grey", stem_error, Shape{5, 3, 3, 1}, ConvGeometry{.stride = 2, .padding = 1});
  cases.check("stem_in_cells_uneven", stem_error, Shape{8, 4, 1, 3},
              ConvGeometry{.stride = 2, .padding = {0, 2, 3, 0}});
  cases.check("stem_in_cells_of_4", stem_error, Shape{8, 5, 4, 3},
              ConvGeometry{.stride = 4, .padding = {1, 2, 0, 0}});
  cases.check("stem_at_stride_1", stem_error, Shape{8, 3, 3, 3}, ConvGeometry{.padding = 1});
}

}  // namespace kiln::harness
