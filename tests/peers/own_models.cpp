// A user's program, for test_own_models.py: the command line with more models and a task, or
//
//   own_models session IN.safetensors OUT.safetensors
//
// which loads IN into a Session, prints its logits, takes one AdamW step and saves OUT.
#include <cmath>
#include <cstdio>

#include "kiln/command_line.h"
#include "kiln/session.h"

namespace kiln {
namespace {

using Tensors = std::vector<Tensor>;

// Both matrices are given a feature map.
Tensor flat_net(const Scope& s, Tensor x, const ModelOptions& options) {
  x = relu(Conv{.channels = 4, .kernel = 3, .stride = 2}(s / "conv", x));
  return Dense{.features = options.classes}(s / "fc", x) +
         Dense{.features = options.classes, .bias = false, .as_filter = true}(s / "side", x);
}

Tensor two_headed_net(const Scope& s, Tensor x, const ModelOptions& options) {
  x = relu(BatchNorm{}(s / "bn", Dense{.features = 8}(s / "hidden", x)));
  const Tensor logits = Dense{.features = options.classes}(s / "fc", x);
  return s.training() ? logits + Dense{.features = options.classes}(s / "aux", x) * 0.1F : logits;
}

// Two stages of two bottlenecks, for test_gram_training.py.
Tensor bottlenecks(const Scope& s, Tensor x, const ModelOptions& options) {
  const auto conv_bn = [](const Scope& own, Tensor input, Conv conv, float gamma = 1) {
    return BatchNorm{gamma}(own / "bn", conv(own / "conv", input));
  };
  x = relu(conv_bn(s / "stem", x, {.channels = 16, .kernel = 3, .stride = 2}));
  for (int index = 0; index < 4; ++index) {
    const Scope block = s / index;
    const int width = 16 << index / 2;
    const int stride = index == 2 ? 2 : 1;
    Tensor y = relu(conv_bn(block / "reduce", x, {.channels = width}));
    y = relu(conv_bn(block / "spatial", y, {.channels = width, .kernel = 3, .stride = stride}));
    y = conv_bn(block / "expand", y, {.channels = 4 * width}, 0);
    if (index % 2 == 0) x = conv_bn(block / "shortcut", x, {.channels = 4 * width, .stride = stride});
    x = relu(y + x);
  }
  return Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
}

// For test_onnx.py: all of the algebra, on images and on matrices.
Tensor formulas(const Scope& s, Tensor x, const ModelOptions& options) {
  const int64_t batch = x.shape()[0];
  x = Conv{.channels = 6,
           .kernel = {3, 2},
           .stride = {1, 2},
           .padding = {1, 0, 2, 1},
           .bias = true,
           .dilation = {2, 1}}(s / "a", x);
  x = concat(
      {mish(x), softplus(slice(x, 3, 1, 4)) - tanh(slice(x, 3, -3, 6)), pad_channels(relu6(4 * x), 2, -5)},
      3);
  x = GroupNorm{3}(s / "groups", x) + LayerNorm{}(s / "layer", x) * hard_sigmoid(max(x, {1}, true));
  x = upsample_nearest(avg_pool(x, {.size = 3, .stride = 2, .padding = 1, .ceil_mode = true}), 2);
  x = local_response_norm(max_pool(x, {.size = 3, .stride = 2, .ceil_mode = true}), {.alpha = 0.3F});
  x = clamp(x, -2, 1.5F) / (1 + sqrt(abs(x))) +
      log(2 + pow(sigmoid(x), 1.5F)) * rsqrt(exp(minimum(x, 0.3F)) + 1);
  x = x * s.parameter("map", {x.shape()[1], x.shape()[2], 1}, Role::affine, Init::normal(1));
  x = leaky_relu(permute(x, {0, 2, 1, 3}), 0.2F) - sum(stop_gradient(x), {1, 2}, true) / 9;

  const Tensor rows = BatchNorm{}(s / "bn", reshape(x, {batch, x.shape()[1] * x.shape()[2], x.channels()}));
  const Tensor attention = softmax(matmul(rows, transpose(rows)), 4);
  const Tensor mixed = matmul(attention + identity_like(attention), maximum(rows, -rows / 2));
  const Tensor heads = reshape(log_softmax(mixed, 1), {batch, 1, mixed.shape()[1], mixed.channels()});
  const Tensor spread =
      matmul(heads, s.parameter("heads", {2, mixed.channels(), 3}, Role::weight, Init::normal(0.2)));
  const Tensor flat = reshape(mean(reshape(spread, {batch * 2, mixed.shape()[1], 3}), {1}), {batch, 6});
  return Dense{.features = options.classes}(s / "fc", concat({hard_swish(flat), gelu(max(rows, {1}))}, 1));
}

Tensor with_no_onnx_form(const Scope& s, Tensor x, const ModelOptions& options) {
  x = Dense{.features = options.classes}(s / "fc", x);
  if (s.training()) return x;
  (s / "odd").enter();
  return reshape(orthonormal_rows(reshape(x, {x.shape()[0], 1, options.classes})), x.shape());
}

Tensor across_the_batch(const Scope& s, Tensor x, const ModelOptions& options) {
  return Dense{.features = options.classes}(s / "fc", x) / static_cast<float>(x.shape()[0]);
}

// Each term is a known multiple of the loss.
class ShiftingTerms : public Task {
 public:
  Loss loss(const Scope& scope, const TaskInputs& batch) const override {
    const Tensor logits = setup().model.forward(scope, normalized(batch.images), setup().options);
    Loss loss{cross_entropy(logits, batch.labels).loss};
    if (scope.training()) loss.terms.push_back({"twice", loss.total * 2});
    if (batch.images.shape()[0] >= 4) loss.terms.push_back({"thrice", loss.total * 3});
    loss.terms.push_back({"half", loss.total * 0.5F});
    return loss;
  }
};

void take_step(const char* in, const char* out) {
  const Shape shape{2, 6, 4, 1};
  std::vector<float> pixels(elements(shape));
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = std::sin(static_cast<float>(i * i));
  const std::vector<ClassTarget> labels{{0}, {2}};
  const HostBatch batch{{pixels, shape}, {labels}};
  const auto logits = [](const Scope& s, const Tensors& x) {
    return Tensors{flat_net(s, x[0], {.classes = 3})};
  };
  const auto loss = [&](const Scope& s, const Tensors& x) {
    return Loss{cross_entropy(logits(s, x)[0], x[1]).loss};
  };

  Session session(loss, batch, {.device = "cpu", .threads = 1, .optimizer = "adamw"});
  session.load(in);
  const std::vector<float> results = session.evaluator(logits)(batch)[0];
  for (const float logit : results) std::printf("%.9g\n", logit);
  session.step(batch, 0.01F);
  session.save(out);
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) {
  if (argc == 4 && argv[1] == std::string_view("session")) {
    kiln::take_step(argv[2], argv[3]);
    return 0;
  }
  kiln::register_model("flat_net", {.forward = kiln::flat_net, .default_image_size = 6});
  kiln::register_model("two_headed_net", {.forward = kiln::two_headed_net, .default_image_size = 6});
  kiln::register_model("bottlenecks", {.forward = kiln::bottlenecks, .default_image_size = 28});
  kiln::register_model("formulas", {.forward = kiln::formulas, .default_image_size = 12});
  kiln::register_model("with_no_onnx_form", {.forward = kiln::with_no_onnx_form, .default_image_size = 6});
  kiln::register_model("across_the_batch", {.forward = kiln::across_the_batch, .default_image_size = 6});
  kiln::register_task("shifting_terms", [] { return std::make_unique<kiln::ShiftingTerms>(); });
  return kiln::run_command_line(argc, argv);
}
