// What timm knows of its models besides their definitions: the tags of their weights, and their layers.
#include <algorithm>

#include "models/families.h"

namespace kiln::models {
namespace {

// The weights that timm 1.0.27 takes for a name without a tag.
std::string usual_tag_of(std::string_view model) {
  static const std::vector<std::pair<const char*, std::vector<std::string_view>>> models_by_tag{
      {"a1_in1k", {"resnet18", "resnet34", "resnet50", "seresnet50"}},
      {"ra2_in1k",
       {"resnet18d", "resnet34d", "resnet50d", "resnet101d", "resnet152d", "efficientnet_b3",
        "efficientnet_b4"}},
      {"gluon_in1k", {"resnet50c", "resnet50s", "resnet101c", "resnet101s", "resnet152c", "resnet152s"}},
      {"a1h_in1k", {"resnet101", "resnet152", "resnext50_32x4d", "resnetv2_50", "resnetv2_101"}},
      {"racm_in1k", {"wide_resnet50_2", "seresnext50_32x4d"}},
      {"tv_in1k", {"wide_resnet101_2", "resnext101_32x8d"}},
      {"fb_ssl_yfcc100m_ft_in1k", {"resnext101_32x4d"}},
      {"c1_in1k", {"resnext101_64x4d"}},
      {"c2ns_in1k", {"darknet53"}},
      {"ms_aug_in1k", {"hrnet_w18"}},
      {"ms_in1k", {"hrnet_w32"}},
      {"pycls_in1k",
       {"regnetx_002", "regnetx_004", "regnetx_006", "regnetx_040", "regnetx_064", "regnety_002",
        "regnety_006", "regnety_008"}},
      {"tv2_in1k",
       {"regnetx_008", "regnetx_016", "regnetx_032", "regnetx_080", "regnety_004", "regnety_016"}},
      {"ra_in1k",
       {"regnety_032", "mobilenetv2_100", "mobilenetv2_140", "mobilenetv3_large_100", "efficientnet_b0",
        "efficientnet_b2"}},
      {"ra3_in1k", {"regnety_040", "regnety_064", "regnety_080"}},
      {"lamb_in1k", {"mobilenetv2_050", "mobilenetv3_small_100"}},
      {"e2400_r224_in1k", {"mobilenetv4_conv_small"}},
      {"e500_r256_in1k", {"mobilenetv4_conv_medium"}},
      {"e600_r384_in1k", {"mobilenetv4_conv_large"}},
      {"ra4_e3600_r240_in1k", {"efficientnet_b1"}},
      {"ns_jft_in1k",
       {"tf_efficientnet_b0", "tf_efficientnet_b1", "tf_efficientnet_b2", "tf_efficientnet_b3",
        "tf_efficientnet_b4"}},
      {"in21k_ft_in1k", {"tf_efficientnetv2_s", "tf_efficientnetv2_m"}},
      {"d2_in1k", {"convnext_atto"}},
      {"d1_in1k", {"convnext_femto", "convnext_pico"}},
      {"in12k_ft_in1k", {"convnext_nano", "convnext_tiny", "convnext_small"}},
      {"fb_in22k_ft_in1k", {"convnext_base"}},
      {"fcmae_ft_in1k", {"convnextv2_atto"}},
      {"fcmae_ft_in22k_in1k", {"convnextv2_nano", "convnextv2_tiny", "convnextv2_base"}}};
  for (const auto& [tag, models] : models_by_tag) {
    if (std::ranges::count(models, model) > 0) return tag;
  }
  return "";
}

// The groups of timm's --layer-decay, by how a model's name starts.
const char* layers_of(std::string_view model) {
  const auto is = [&](auto... starts) { return (model.starts_with(starts) || ...); };
  // What precedes a stage's first block belongs to that block.
  if (is("resnetv2", "darknet", "convnext")) return R"(^(stages\.\d+(\.blocks\.[1-9]\d*)?|head)\.)";
  if (is("hrnet")) return R"(^((layer|stage)\d+\.\d+|incre_modules)\.)";
  if (is("regnet")) return R"(^(s\d+\.b\d+|head)\.)";
  if (is("mobilenetv3", "mobilenetv4")) return R"(^(blocks\.\d+\.\d+|conv_head)\.)";
  return R"(^((layer|blocks\.)\d+\.\d+|fc|classifier)\.)";
}

}  // namespace

void apply_timm_tag(Model& model, std::string_view tag) {
  if (model.is_in_timm) model.layers = layers_of(model.name);
  model.usual_tag = usual_tag_of(model.name);

  // Most weights expect their model's usual normalisation. These do not.
  Normalization& normalization = model.usual_input.normalization;
  const bool is_long_recipe = tag.starts_with("ra4_e3600") || tag.starts_with("e3600");
  if (is_long_recipe || tag == "ap_in1k" || (tag == "a1h_in1k" && model.name.starts_with("resnetv2")))
    normalization = symmetric_levels();
  if (tag.starts_with("miil")) normalization = {{0, 0, 0}, {1, 1, 1}};
  if (tag.starts_with("clip"))
    normalization = {{0.48145466F, 0.4578275F, 0.40821073F}, {0.26862954F, 0.26130258F, 0.27577711F}};
  if (tag == "ft_in1k") normalization = {};
}

}  // namespace kiln::models
