#include <cmath>

#include "base/file.h"
#include "kiln/random.h"
#include "support/support.h"

namespace kiln::testing {
namespace {

TEST(AtomicFile, KeepsTheOldContentUntilCommitted) {
  const TempDir dir;
  write_file(dir / "a", "old");
  {
    AtomicFile abandoned(dir / "a");
    abandoned.write("new");
    EXPECT_EQ(read_file(dir / "a"), "old");
  }
  EXPECT_EQ(read_file(dir / "a"), "old");
  EXPECT_FALSE(exists(dir / "a.partial"));
  write_file(dir / "a", "new");
  EXPECT_EQ(read_file(dir / "a"), "new");
}

TEST(AtomicFile, FullDiskNamesThePathAndKeepsTheOldContent) {
  const TempDir dir;
  write_file(dir / "a", "old");
  std::filesystem::create_symlink("/dev/full", dir / "a.partial");
  EXPECT_TRUE(fails_with([&] { write_file(dir / "a", "new"); }, {(dir / "a").string(), "No space left"}));
  EXPECT_EQ(read_file(dir / "a"), "old");
  EXPECT_FALSE(exists(dir / "a.partial"));
}

TEST(ReadText, DropsAByteOrderMarkAndRefusesUtf16) {
  const TempDir dir;
  write_file(dir / "bom", "\xEF\xBB\xBFtext");
  EXPECT_EQ(read_text(dir / "bom"), "text");
  write_file(dir / "wide", "\xFF\xFEt");
  EXPECT_TRUE(fails_with([&] { read_text(dir / "wide"); }, {"wide", "UTF-16"}));
}

TEST(Random, MatchesPhiloxsPublishedAnswerForZeros) {
  EXPECT_EQ(Random(0, RandomUse::weights).bits(), 0x16554d9eca36314cULL);
}

TEST(Random, EveryArgumentSelectsAnotherStream) {
  const uint64_t first = Random(1, RandomUse::augment, 2, 3).bits();
  EXPECT_EQ(first, Random(1, RandomUse::augment, 2, 3).bits());
  EXPECT_NE(first, Random(0, RandomUse::augment, 2, 3).bits());
  EXPECT_NE(first, Random(1, RandomUse::mix, 2, 3).bits());
  EXPECT_NE(first, Random(1, RandomUse::augment, 3, 3).bits());
  EXPECT_NE(first, Random(1, RandomUse::augment, 2, 2).bits());
}

TEST(Random, NormalHasUnitVariance) {
  Random random(7, RandomUse::synthetic);
  constexpr int kDraws = 40000;
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kDraws; ++i) {
    const double value = random.normal();
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / kDraws, 0, 0.02);
  EXPECT_NEAR(squares / kDraws, 1, 0.03);
}

}  // namespace
}  // namespace kiln::testing
