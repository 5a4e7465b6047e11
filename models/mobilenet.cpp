// MobileNetV2 (Sandler et al., table 2) and MobileNetV3 (Howard et al., tables 1 and 2).
#include "models/families.h"
#include "models/inverted.h"

namespace kiln::models {

ModelFamily mobilenets() {
  using enum Inverted::Kind;
  using enum InvertedNet::Version;
  constexpr activations::Rectifier kRelu{0};
  constexpr activations::HardSwish kHardSwish;
  // clang-format off
  //       kind   repeats kernel stride expansion channels excites
  const InvertedNet second{v2, activations::Relu6{}, 32,
      {{{separable, 1,     3,     1,     1,        16}},
       {{expanded,  2,     3,     2,     6,        24}},
       {{expanded,  3,     3,     2,     6,        32}},
       {{expanded,  4,     3,     2,     6,        64}},
       {{expanded,  3,     3,     1,     6,        96}},
       {{expanded,  3,     3,     2,     6,       160}},
       {{expanded,  1,     3,     1,     6,       320}}}, 1280};
  const InvertedNet small{v3, kHardSwish, 16,
      {{{separable, 1,     3,     2,     1,        16,     true,  kRelu}},
       {{expanded,  1,     3,     2,     4.5,      24,     false, kRelu},
        {expanded,  1,     3,     1,     3.67,     24,     false, kRelu}},
       {{expanded,  1,     5,     2,     4,        40,     true},
        {expanded,  2,     5,     1,     6,        40,     true}},
       {{expanded,  2,     5,     1,     3,        48,     true}},
       {{expanded,  3,     5,     2,     6,        96,     true}},
       {{plain,     1,     1,     1,     1,       576}}}, 1024};
  const InvertedNet large{v3, kHardSwish, 16,
      {{{separable, 1,     3,     1,     1,        16,     false, kRelu}},
       {{expanded,  1,     3,     2,     4,        24,     false, kRelu},
        {expanded,  1,     3,     1,     3,        24,     false, kRelu}},
       {{expanded,  3,     5,     2,     3,        40,     true,  kRelu}},
       {{expanded,  1,     3,     2,     6,        80},
        {expanded,  1,     3,     1,     2.5,      80},
        {expanded,  2,     3,     1,     2.3,      80}},
       {{expanded,  2,     3,     1,     6,       112,     true}},
       {{expanded,  3,     5,     2,     6,       160,     true}},
       {{plain,     1,     1,     1,     1,       960}}}, 1280};
  // clang-format on
  return family_of({second.scaled(0.5).named("mobilenetv2_050"), second.named("mobilenetv2_100"),
                    second.scaled(1.4).named("mobilenetv2_140"), small.named("mobilenetv3_small_100"),
                    large.named("mobilenetv3_large_100")});
}

}  // namespace kiln::models
