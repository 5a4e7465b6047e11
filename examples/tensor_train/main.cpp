// `kiln` with one more model:
//
//   kiln_tensor_train models tt_convnet
//   kiln_tensor_train train --model tt_convnet --data DIR --img-size 32 --output run
#include "kiln/command_line.h"
#include "kiln/error.h"
#include "kiln/model.h"
#include "tensor_train.h"

namespace {

using kiln::BatchNorm;
using kiln::Conv;
using kiln::Dense;
using kiln::Scope;
using kiln::Tensor;

Tensor tt_convnet(const Scope& s, Tensor x, const kiln::ModelOptions& options) {
  if (x.shape()[1] != 32 || x.shape()[2] != 32) throw kiln::Error("tt_convnet needs --img-size 32");
  x = relu(BatchNorm{}(s / "bn1", Conv{.channels = 32, .kernel = 3, .stride = 2}(s / "conv1", x)));
  x = relu(BatchNorm{}(s / "bn2", Conv{.channels = 128, .kernel = 3, .stride = 2}(s / "conv2", x)));
  // 8192 to 1536 with 185,600 weights, where a plain dense layer has 12,582,912.
  const TensorTrainDense hidden{.factors = {{8, 4}, {8, 6}, {8, 8}, {16, 8}}, .rank = 40};
  x = relu(BatchNorm{}(s / "bn3", hidden(s / "tt", x)));
  return Dense{.features = options.classes}(s / "fc", x);
}

}  // namespace

int main(int argc, char** argv) {
  kiln::register_model("tt_convnet",
                       {.forward = tt_convnet, .default_classes = 10, .default_image_size = 32});
  return kiln::run_command_line(argc, argv);
}
