// For test_policies.py.
//
//   edit_driver apply WIDTH HEIGHT CHANNELS (KIND AMOUNT INTERPOLATION)...   pixels in; those of each edit
//   out edit_driver draw POLICY COUNT                                            a line of edits for each of
//   COUNT images
#include <fmt/core.h>

#include <iostream>
#include <iterator>

#include "data/policy.h"

namespace kiln::data {
namespace {

void apply_each(const std::vector<std::string>& words) {
  const ImageShape shape{std::stoi(words[2]), std::stoi(words[3]), std::stoi(words[4])};
  const std::vector<uint8_t> original(std::istreambuf_iterator<char>(std::cin), {});
  Editor editor;
  for (size_t i = 5; i + 2 < words.size(); i += 3) {
    std::vector<uint8_t> pixels = original;
    editor.apply({kEditKinds.parse("KIND", words[i]), std::stod(words[i + 1])},
                 MutableView::packed(pixels.data(), shape),
                 {kInterpolations.parse("INTERPOLATION", words[i + 2]), {124, 116, 104}});
    std::cout.write(reinterpret_cast<const char*>(pixels.data()), std::ssize(pixels));
  }
}

void draw_each(const Policy& policy, int count) {
  for (int i = 0; i < count; ++i) {
    Random random(0, RandomUse::augment, 0, i);
    for (const Edit& edit : policy.draw({200, 100}, random))
      fmt::print("{} {} ", kEditKinds[edit.kind], edit.amount);
    fmt::print("\n");
  }
}

}  // namespace
}  // namespace kiln::data

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  words.at(1) == "apply"
      ? kiln::data::apply_each(words)
      : kiln::data::draw_each(*kiln::data::parse_policy(words.at(2)), std::stoi(words.at(3)));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
