#include "data/csv.h"

#include <gtest/gtest.h>

namespace kiln::data {
namespace {

TEST(Csv, CellsLoseTheirQuotesAndPadding) {
  EXPECT_EQ(cells_of(R"( a , "b, ""c""" ,,the "big" one,,)", ','),
            (Cells{"a", R"(b, "c")", "", R"(the "big" one)"}));
  EXPECT_EQ(cells_of("\ta b\t\tc", '\t'), (Cells{"", "a b", "", "c"}));
  EXPECT_EQ(cells_of(R"(  a   "b c"  "" d)", ' '), (Cells{"a", "b c", "", "d"}));
  EXPECT_EQ(cells_of("", ','), Cells{});
}

TEST(Csv, AnOpenQuoteDoesNotSwallowTheNextCell) {
  EXPECT_FALSE(cells_of(R"(a,"b,c)", ','));
  EXPECT_FALSE(cells_of(R"("best" in show,a.png)", ','));
}

TEST(Csv, AQuotedCellComesBackWholeWhateverFollowsIt) {
  for (const std::string_view text : {"", " padded ", R"(say "hi")", "\"", "a,b;c"}) {
    for (const std::string_view rest : {"", " 1", ";\"x\"", "x"}) {
      const std::string whole = in_quotes(text).append(rest);
      std::string_view line = whole;
      EXPECT_EQ(take_quoted(line), text);
      EXPECT_EQ(line, rest);
    }
  }
  std::string_view open = R"("a"" b)";
  EXPECT_FALSE(take_quoted(open));
}

}  // namespace
}  // namespace kiln::data
