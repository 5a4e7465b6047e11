#include "report/review.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "data/codecs.h"
#include "data/transform.h"
#include "kiln/error.h"

namespace kiln::report {
namespace {

constexpr size_t kLargestMatrix = 20;
constexpr size_t kListed = 20;
constexpr size_t kLongestTable = 2000;

struct Verdict {
  int64_t index;
  int32_t label;
  ClassGuess guess;
};

// How many images of a class (first) were taken for one (second).
using Confusions = std::map<std::pair<int32_t, int32_t>, int64_t>;

std::string base64(std::string_view bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const std::string_view part = bytes.substr(at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < 3; ++i) bits = bits << 8 | (i < part.size() ? static_cast<uint8_t>(part[i]) : 0);
    for (size_t i = 0; i < 4; ++i) text += i <= part.size() ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

class Gallery {
 public:
  Gallery(const data::Source& source, const data::Preprocessing& preprocessing, int side)
      : source_(source), side_(side), decoder_(preprocessing), resizer_(data::Interpolation::bilinear) {}

  void add(int64_t index, const Html& caption, const std::function<void(data::MutableView)>& draw = nullptr) {
    try {
      decoder_.open(source_, index);
      const data::ImageView decoded = decoder_.decode_all();
      const data::MutableView whole = whole_.reset(decoded.shape());
      data::copy(decoded, whole);
      if (draw) draw(whole);
      const double scale = std::min(1.0, static_cast<double>(side_) / std::max(whole.width, whole.height));
      const auto scaled = [&](int length) {
        return std::max(1, static_cast<int>(std::lround(scale * length)));
      };
      resizer_.resize(whole, {0, 0, static_cast<double>(whole.width), static_cast<double>(whole.height)},
                      small_.reset({scaled(whole.width), scaled(whole.height), whole.channels}));
    } catch (const Error&) {
      return;  // It was read a moment ago, and has gone since.
    }
    const std::string name = source_.name(index);
    figures_ +=
        Html(R"(<figure title="{}"><img alt="" src="data:image/png;base64,{}">)"
             "<figcaption>{}<bdi>{}</bdi></figcaption></figure>\n",
             name, base64(data::encode_png(small_.view())), caption, name.substr(name.rfind('/') + 1));
  }

  const Html& figures() const { return figures_; }

 private:
  const data::Source& source_;
  int side_;
  data::Decoder decoder_;
  data::Resizer resizer_;
  data::Image whole_;
  data::Image small_;
  Html figures_;
};

Html classes_card(Table table) {
  constexpr size_t kScoreColumn = 2;
  if (table.rows.empty()) return {};
  if (table.rows.size() <= kListed) return card("By class", table_of(table, kScoreColumn));
  const auto score = [](const std::vector<Cell>& row) { return std::get<double>(row[kScoreColumn]); };
  std::erase_if(table.rows, [&](const std::vector<Cell>& row) { return std::isnan(score(row)); });
  std::ranges::stable_sort(table.rows, {}, score);
  const Html rest = table.rows.size() > kLongestTable
                        ? Html("<p>kiln eval --per-class-csv lists all {}.</p>", table.rows.size())
                        : Html("<details><summary>All {}</summary>{}</details>", table.rows.size(),
                               table_of(table, kScoreColumn));
  table.rows.resize(std::min(kListed, table.rows.size()));
  return card("The weakest classes", Html("{}{}", table_of(table, kScoreColumn), rest));
}

Html matrix_card(const Confusions& confusions, const data::Classes& classes) {
  const auto count = [&](int32_t label, int32_t guess) {
    const auto found = confusions.find({label, guess});
    return found == confusions.end() ? 0 : found->second;
  };
  const auto size = static_cast<int32_t>(classes.size());
  Html head;
  Html body;
  for (int32_t label = 0; label < size; ++label) {
    head += Html(R"(<th title="{}">{}</th>)", classes[label], label);
    int64_t total = 0;
    for (int32_t guess = 0; guess < size; ++guess) total += count(label, guess);
    Html cells;
    for (int32_t guess = 0; guess < size; ++guess) {
      const double share =
          static_cast<double>(count(label, guess)) / static_cast<double>(std::max<int64_t>(total, 1));
      cells += Html(R"(<td class="{}" style="--share:{:.2f}">{}</td>)", guess == label ? "right" : "",
                    0.6 * std::sqrt(share), count(label, guess));
    }
    const bool is_named = classes[label] != std::to_string(label);
    body += Html(R"(<tr><th title="{0}">{1} <bdi>{0}</bdi></th>{2}</tr>)", is_named ? classes[label] : "",
                 label, cells);
  }
  return card("Confusion matrix",
              Html(R"(<p>A row for each true class, a column for each guess.</p>)"
                   R"(<table class="matrix"><thead><tr><th></th>{}</tr></thead>{}</table>)",
                   head, body));
}

Html pairs_card(const Confusions& confusions, const data::Classes& classes) {
  Table table{{"class", "taken for", "images"}};
  for (const auto& [pair, count] : confusions) {
    if (pair.first != pair.second)
      table.rows.push_back({classes[pair.first], classes[pair.second], static_cast<double>(count)});
  }
  std::ranges::stable_sort(table.rows, std::greater(),
                           [](const auto& row) { return std::get<double>(row[2]); });
  table.rows.resize(std::min(kListed, table.rows.size()));
  return card("The most confused pairs", table_of(table));
}

Html mistakes_section(std::vector<Verdict> verdicts, const data::Classes& classes, Gallery gallery) {
  constexpr size_t kShown = 16;
  std::erase_if(verdicts, [](const Verdict& verdict) { return verdict.guess.index == verdict.label; });
  if (verdicts.empty()) return {};
  std::ranges::stable_sort(verdicts, std::greater(),
                           [](const Verdict& verdict) { return verdict.guess.probability; });
  for (const auto& [index, label, guess] : std::span(verdicts).first(std::min(kShown, verdicts.size()))) {
    gallery.add(index, Html("<b><bdi>{}</bdi></b>, taken for <b><bdi>{}</bdi></b> ({:.0f}%)<br>",
                            classes[label], classes[guess.index], 100 * guess.probability));
  }
  return Html(R"(<h2>The most confident mistakes</h2><div class="card gallery">{}</div>)", gallery.figures());
}

Html drawings_section(const TaskReporting& task, std::span<const Finding> findings, Gallery gallery) {
  constexpr int64_t kShown = 8;
  for (int64_t index = 0; index < std::min(kShown, std::ssize(findings)); ++index) {
    if (!findings[index].empty())
      gallery.add(index, {}, [&](data::MutableView image) { task.draw(findings[index], image); });
  }
  return Html(R"(<h2>Predictions</h2><div class="card gallery large">{}</div>)", gallery.figures());
}

}  // namespace

Html review(const TaskReporting& task, const data::Classes& classes, const data::Source& source,
            std::span<const Finding> findings, data::Preprocessing preprocessing) {
  preprocessing.channels = 3;
  std::vector<Verdict> verdicts;
  Confusions confusions;
  for (int64_t index = 0; index < std::ssize(findings); ++index) {
    const int32_t label = source.label(index);
    const std::optional<ClassGuess> guess =
        findings[index].empty() ? std::nullopt : task.guess(findings[index]);
    if (!guess || label == kNoLabel) continue;
    verdicts.push_back({index, label, *guess});
    ++confusions[{label, guess->index}];
  }

  Html cards = classes_card(task.per_class(source, findings));
  if (!verdicts.empty())
    cards +=
        classes.size() <= kLargestMatrix ? matrix_card(confusions, classes) : pairs_card(confusions, classes);
  Html section;
  if (!cards.markup().empty())
    section = Html(R"(<h2>Validation of the best epoch</h2><div class="grid wide">{}</div>)", cards);
  if (!verdicts.empty()) section += mistakes_section(verdicts, classes, Gallery(source, preprocessing, 128));
  if (task.can_draw()) section += drawings_section(task, findings, Gallery(source, preprocessing, 320));
  return section;
}

}  // namespace kiln::report
