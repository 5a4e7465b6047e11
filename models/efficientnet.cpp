// EfficientNet (Tan and Le, 2019, table 1) and EfficientNetV2 (2021, table 4).
#include "models/families.h"
#include "models/inverted.h"

namespace kiln::models {

ModelFamily efficientnets() {
  using enum Inverted::Kind;
  using enum InvertedNet::Version;
  constexpr activations::Silu kSilu;
  // clang-format off
  //       kind   repeats kernel stride expansion channels excites
  const InvertedNet b0{v2, kSilu, 32,
      {{{separable,  1,    3,     1,     1,        16,     true}},
       {{expanded,   2,    3,     2,     6,        24,     true}},
       {{expanded,   2,    5,     2,     6,        40,     true}},
       {{expanded,   3,    3,     2,     6,        80,     true}},
       {{expanded,   3,    5,     1,     6,       112,     true}},
       {{expanded,   4,    5,     2,     6,       192,     true}},
       {{expanded,   1,    3,     1,     6,       320,     true}}}, 1280};
  const InvertedNet small{v2, kSilu, 24,
      {{{skipped,    2,    3,     1,     1,        24}},
       {{fused,      4,    3,     2,     4,        48}},
       {{fused,      4,    3,     2,     4,        64}},
       {{expanded,   6,    3,     2,     4,       128,     true}},
       {{expanded,   9,    3,     1,     6,       160,     true}},
       {{expanded,  15,    3,     2,     6,       256,     true}}}, 1280, true};
  const InvertedNet medium{v2, kSilu, 24,
      {{{skipped,    3,    3,     1,     1,        24}},
       {{fused,      5,    3,     2,     4,        48}},
       {{fused,      5,    3,     2,     4,        80}},
       {{expanded,   7,    3,     2,     4,       160,     true}},
       {{expanded,  14,    3,     1,     6,       176,     true}},
       {{expanded,  18,    3,     2,     6,       304,     true}},
       {{expanded,   5,    3,     1,     6,       512,     true}}}, 1280, true};
  // clang-format on

  // The sizes and crops of timm's own weights, and then of those from TensorFlow.
  struct Scaling {
    double width, depth;
    int size;
    double crop;
    int tf_size;
    double tf_crop;
  };
  constexpr Scaling kScalings[] = {{1, 1, 224, 0.875, 224, 0.875},
                                   {1, 1.1, 240, 0.9, 240, 0.882},
                                   {1.1, 1.2, 256, 0.875, 260, 0.89},
                                   {1.2, 1.4, 288, 0.875, 300, 0.904},
                                   {1.4, 1.8, 320, 0.875, 380, 0.922}};
  std::vector<Model> members;
  for (const bool tf : {false, true}) {
    for (int number = 0; const Scaling& scaling : kScalings) {
      InvertedNet net = b0.scaled(scaling.width, scaling.depth);
      net.pads_as_tensorflow = tf;
      members.push_back(
          tf ? net.named(numbered("tf_efficientnet_b", number), scaling.tf_size, scaling.tf_crop)
             : net.named(numbered("efficientnet_b", number), scaling.size, scaling.crop));
      ++number;
    }
  }
  members.push_back(small.named("tf_efficientnetv2_s", 300, 1));
  members.push_back(medium.named("tf_efficientnetv2_m", 384, 1));
  for (Model& model : members) {
    if (model.name == "efficientnet_b1" || model.name.starts_with("tf_efficientnetv2"))
      model.usual_input.normalization = symmetric_levels();
  }
  return family_of(std::move(members));
}

}  // namespace kiln::models
