// The convolutional MobileNetV4s (Qin et al.).
#include "models/families.h"
#include "models/inverted.h"

namespace kiln::models {

ModelFamily mobilenets_v4() {
  using enum Inverted::Kind;
  // The paper's ExtraDW has both depthwise kernels, IB the middle one, ConvNext the first, and FFN neither.
  const auto block = [](int repeats, int first_kernel, int middle_kernel, int stride, double expansion,
                        int channels) {
    return Inverted{universal, repeats, middle_kernel, stride, expansion, channels, false, {}, first_kernel};
  };
  const auto net = [](int stem_channels, std::vector<std::vector<Inverted>> stages) {
    stages.push_back({{plain, 1, 1, 1, 1, 960}});
    return InvertedNet{InvertedNet::Version::v4, activations::Rectifier{0}, stem_channels, std::move(stages),
                       1280};
  };
  const InvertedNet small =
      net(32, {{{plain, 1, 3, 2, 1, 32}, {plain, 1, 1, 1, 1, 32}},
               {{plain, 1, 3, 2, 1, 96}, {plain, 1, 1, 1, 1, 64}},
               {block(1, 5, 5, 2, 3, 96), block(4, 0, 3, 1, 2, 96), block(1, 3, 0, 1, 4, 96)},
               {block(1, 3, 3, 2, 6, 128), block(1, 5, 5, 1, 4, 128), block(1, 0, 5, 1, 4, 128),
                block(1, 0, 5, 1, 3, 128), block(2, 0, 3, 1, 4, 128)}});
  const InvertedNet medium =
      net(32, {{{fused, 1, 3, 2, 4, 48}},
               {block(1, 3, 5, 2, 4, 80), block(1, 3, 3, 1, 2, 80)},
               {block(1, 3, 5, 2, 6, 160), block(2, 3, 3, 1, 4, 160), block(1, 3, 5, 1, 4, 160),
                block(1, 3, 3, 1, 4, 160), block(1, 3, 0, 1, 4, 160), block(1, 0, 0, 1, 2, 160),
                block(1, 3, 0, 1, 4, 160)},
               {block(1, 5, 5, 2, 6, 256), block(1, 5, 5, 1, 4, 256), block(2, 3, 5, 1, 4, 256),
                block(1, 0, 0, 1, 4, 256), block(1, 3, 0, 1, 4, 256), block(1, 3, 5, 1, 2, 256),
                block(1, 5, 5, 1, 4, 256), block(2, 0, 0, 1, 4, 256), block(1, 5, 0, 1, 2, 256)}});
  const InvertedNet large =
      net(24, {{{fused, 1, 3, 2, 4, 48}},
               {block(1, 3, 5, 2, 4, 96), block(1, 3, 3, 1, 4, 96)},
               {block(1, 3, 5, 2, 4, 192), block(3, 3, 3, 1, 4, 192), block(1, 3, 5, 1, 4, 192),
                block(5, 5, 3, 1, 4, 192), block(1, 3, 0, 1, 4, 192)},
               {block(4, 5, 5, 2, 4, 512), block(1, 5, 0, 1, 4, 512), block(1, 5, 3, 1, 4, 512),
                block(2, 5, 0, 1, 4, 512), block(1, 5, 3, 1, 4, 512), block(1, 5, 5, 1, 4, 512),
                block(3, 5, 0, 1, 4, 512)}});
  return family_of({small.named("mobilenetv4_conv_small"), medium.named("mobilenetv4_conv_medium", 256, 0.95),
                    large.named("mobilenetv4_conv_large", 384, 0.95)});
}

}  // namespace kiln::models
