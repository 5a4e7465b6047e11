// Texts that are nested without end, and other odd headers.
#include "base/file.h"
#include "report/run_record.h"
#include "step/name_pattern.h"
#include "support/support.h"
#include "train/checkpoint.h"
#include "train/timm.h"

namespace kiln::train {
namespace {

using testing::fails_with;

std::string nested(size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); }

io::TensorFile with_header(const std::string& header) {
  const uint64_t length = header.size();
  return io::parse_safetensors(std::string(reinterpret_cast<const char*>(&length), sizeof length) + header,
                               "odd");
}

TEST(Nesting, IsAllowedUpTo64AndNotCountedInText) {
  const auto with_extra = [](const std::string& value) {
    return with_header(R"({"a": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0], "x": )" + value +
                       "}}");
  };
  EXPECT_EQ(with_extra(nested(62)).tensors.size(), 1);
  EXPECT_EQ(with_extra('"' + nested(100) + '"').tensors.size(), 1);
  EXPECT_TRUE(fails_with([&] { with_extra(nested(63)); }, {"odd", "nested more than 64"}));
}

TEST(Nesting, IsRefusedByEachReaderOfJson) {
  const std::string deep = R"({"a": )" + nested(200'000) + "}";
  const testing::TempDir folder;
  write_file(folder / "config.json", deep);
  write_file(folder / "args.json", deep);
  write_file(folder / "log.csv", "epoch\n1\n");
  const Checkpoint checkpoint({.metadata = {{"kiln.model", deep}, {"kiln.progress", deep}}}, "odd");
  EXPECT_TRUE(fails_with([&] { with_header(deep); }, {"odd", "nested"}));
  EXPECT_TRUE(fails_with([&] { checkpoint.description(); }, {"odd", "nested"}));
  EXPECT_TRUE(fails_with([&] { checkpoint.progress(); }, {"odd", "nested"}));
  EXPECT_TRUE(fails_with([&] { read_timm_config(folder / "config.json", {}); }, {"config.json", "nested"}));
  EXPECT_TRUE(fails_with([&] { report::read_record(folder.path()); }, {"args.json", "nested"}));
  int epochs = 0;
  const Flag flag{"--epochs", &epochs};
  EXPECT_TRUE(fails_with([&] { apply_settings({{"epochs", deep}}, {&flag, 1}); }, {"--epochs"}));
}

TEST(Nesting, OfARegularExpressionCannotOverflowTheStack) {
  const auto grouped = [](size_t depth) { return std::string(depth, '(') + "." + std::string(depth, ')'); };
  EXPECT_TRUE(fails_with([&] { matching(grouped(30'000), "--freeze"); }, {"--freeze", "4096 characters"}));
  const std::string name(60, 'a');
  for (const std::string& pattern : {"^" + grouped(2046) + "*", std::string("^((){2000}.)*$")})
    EXPECT_TRUE(matching(pattern, "--freeze")(name));
  EXPECT_FALSE(matching("(.*)*z", "--freeze")(name));
  const NameFilter all_but_the_head = matching(R"(^(?!fc\.))", "--freeze");
  EXPECT_TRUE(all_but_the_head("layer1.fc.weight"));
  EXPECT_FALSE(all_but_the_head("fc.weight"));
}

TEST(Safetensors, NullMetadataIsNone) {
  EXPECT_TRUE(with_header(R"({"__metadata__": null})").metadata.empty());
}

}  // namespace
}  // namespace kiln::train
