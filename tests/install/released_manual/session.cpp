#include <kiln/session.h>

using namespace kiln;

#include "architecture_0.h"

// Two images, one dark and one bright, which the session must learn to tell apart.
int main() {
  std::vector<uint8_t> pixels(16, 30);
  pixels.resize(32, 220);
  const std::vector<ClassTarget> labels{{0}, {1}};
  const HostBatch batch{{pixels, {2, 4, 4, 1}}, {labels}};
  const HostBatch& example_batch = batch;
  const std::vector<HostBatch> batches(100, batch);
  const float lr = 0.01F;

  const auto classify = [](const Scope& s, const std::vector<Tensor>& inputs) {
    const Tensor stem = Conv{.channels = 8, .kernel = 1}(s / "stem", normalize_images(inputs[0], {}));
    return cross_entropy(Dense{.features = 2}(s / "fc", global_avg_pool(block(s / "block", stem))),
                         inputs[1]);
  };
  const auto loss_function = [&](const Scope& s, const auto& inputs) {
    return Loss{classify(s, inputs).loss};
  };
  const auto function = [&](const Scope& s, const auto& inputs) {
    return std::vector{classify(s, inputs).top1};
  };

#include "library_0.h"
  return results[0][0] == 2 ? 0 : 1;
}
