#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/output_file.h"
#include "report/page.h"

namespace kiln::cli {
namespace {

struct ReportFlags {
  std::vector<std::string> folders;
  std::string output = "comparison.html";
};

int compare(const ReportFlags& flags) {
  check_output("--output", flags.output, {".html", report::kComparisonHeading});
  std::vector<report::RunRecord> runs;
  runs.reserve(flags.folders.size());
  for (const std::string& folder : flags.folders) runs.push_back(report::read_record(folder));
  write_file(flags.output, report::comparison_page(runs));
  console::info("wrote {}", flags.output);
  return 0;
}

}  // namespace

Command report_command() {
  const auto flags = std::make_shared<ReportFlags>();
  return {
      .name = "report",
      .summary = "Compare runs on one HTML page",
      .example = "kiln report runs/a runs/b --output comparison.html",
      .groups = {{"Report",
                  {{.names = "RUNS", .target = &flags->folders, .help = "Folders of runs", .required = true},
                   {"-o,--output", &flags->output, "The file to write"}}}},
      .run = [flags] { return compare(*flags); }};
}

}  // namespace kiln::cli
