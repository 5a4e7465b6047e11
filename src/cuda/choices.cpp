#include "cuda/choices.h"

#include <span>
#include <sstream>

#include "base/check.h"
#include "base/checksum.h"
#include "base/file.h"

namespace kiln::cuda {
namespace {

uint32_t checksum_of(const std::string& text) { return checksum(std::as_bytes(std::span(text))); }

std::string key_of(const kernels::ConvProblem& problem) {
  const kernels::ConvShape& s = problem.shape;
  return fmt::format("{}{}{}{}{}{}/{}/{}x{}x{}x{}/{}x{}x{}/s{}p{}", problem.prologue ? "norm+" : "",
                     kernels::Convolution{.pass = problem.pass}.name(), problem.sums ? "+sums" : "",
                     problem.epilogue ? "+shift" : "", problem.residual ? "+add" : "",
                     problem.relu ? "+relu" : "", name_of(s.dtype), s.batch, s.height, s.width, s.in_channels,
                     s.out_channels, s.filter_height, s.filter_width, s.stride, s.padding);
}

}  // namespace

Choices::Choices(std::string setup, const std::filesystem::path& folder) : setup_(std::move(setup)) {
  if (!folder.empty()) file_ = folder / fmt::format("engines-{:08x}.txt", checksum_of(setup_));
  table_ = stored();
}

const Choice* Choices::find(const kernels::ConvProblem& problem) const {
  const auto found = table_.find(key_of(problem));
  return found == table_.end() ? nullptr : &found->second;
}

void Choices::set(const kernels::ConvProblem& problem, Choice choice) { table_[key_of(problem)] = choice; }

void Choices::forget(const kernels::ConvProblem& problem) { table_.erase(key_of(problem)); }

std::string Choices::line_of(const std::string& key, const Choice& choice) const {
  const std::string fields =
      fmt::format("{} {} {} {}", key, choice.engine, choice.milliseconds, choice.unfused_milliseconds);
  return fmt::format("{} {:08x}\n", fields, checksum_of(setup_ + fields));
}

std::string Choices::lines_for(const std::set<kernels::ConvProblem>& problems) const {
  std::string lines;
  for (const kernels::ConvProblem& problem : problems) {
    if (const Choice* choice = find(problem)) lines += line_of(key_of(problem), *choice);
  }
  return lines;
}

Choices::Table Choices::parse(const std::string& lines) const {
  Table table;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) {
    std::string key;
    Choice choice{};
    std::istringstream(line) >> key >> choice.engine >> choice.milliseconds >> choice.unfused_milliseconds;
    if (line_of(key, choice) == line + '\n') table[key] = choice;
  }
  return table;
}

void Choices::adopt(const std::string& lines) {
  for (const auto& [key, choice] : parse(lines)) table_[key] = choice;
}

Choices::Table Choices::stored() const {
  try {
    return parse(read_file(file_));
  } catch (const Error&) {
    return {};
  }
}

void Choices::save() {
  if (file_.empty()) return;
  Table all = table_;
  all.merge(stored());  // Another job may have added to it.
  std::string text = fmt::format("# {}\n", setup_);
  for (const auto& [key, choice] : all) text += line_of(key, choice);
  std::error_code ignored;
  std::filesystem::create_directories(file_.parent_path(), ignored);
  try {
    write_file(file_, text);
  } catch (const Error&) {
    file_.clear();
  }
}

}  // namespace kiln::cuda
