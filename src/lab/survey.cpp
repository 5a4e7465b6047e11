#include "lab/survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "lab/timer.h"

namespace kiln::lab {
namespace {

// Ends a check early. It is no Error, so that nothing on the way takes it for one.
struct Enough : std::exception {};

// Plans with more launches are of whole models: slow, and no judge of any one kernel.
constexpr size_t kMostLaunches = 64;

// Times a launch in the midst of its check, where its operands are sure to be valid.
Case in_place_case(const Check& check, const Instruction& chosen) {
  const std::string kernel(chosen.call.name());
  const size_t bytes = chosen.bytes();
  const auto run = [=](const Lab& lab, const TimeVariants& time) {
    const Interception interception(
        lab.checker, [&](const Instruction& instruction, const Launch& launch) -> Launch {
          if (instruction.call.name() != kernel || instruction.bytes() != bytes) return launch;
          return [&, launch, work = Work::of(instruction, lab.checker)] {
            launch();
            time(lab.checker, {{kKiln, {{kernel, kForward, work, launch}}, {"selftest"}}});
            throw Enough();
          };
        });
    try {
      Cluster alone;
      check.run(lab.checker, alone);
    } catch (const Enough&) {
      return;
    }
    fail("the check {} no longer launches {}", check.name, kernel);
  };
  return {{check.name, "selftest", check.precision}, {kernel}, run};
}

class Surveyor {
 public:
  Surveyor(Device& checker, const std::set<std::string>& kernels, const std::set<std::string>& orphans)
      : checker_(checker), kernels_(kernels), orphans_(orphans) {}

  // Unless `thorough`, this passes over the check of a whole model, and returns false.
  bool visit(const Check& check, bool thorough) {
    std::vector<Instruction> instructions;
    bool is_whole_model = false;
    bool started = false;
    const auto decide = [&] {
      if (thorough || std::exchange(started, true)) return;
      is_whole_model = instructions.size() > kMostLaunches;
      if (!is_whole_model && std::ranges::any_of(instructions, [&](const Instruction& instruction) {
            return is_wanted(instruction);
          }))
        return;
      checker_.synchronize();  // Its uploads are about to lose their memory.
      throw Enough();
    };
    const Interception interception(checker_,
                                    [&](const Instruction& instruction, const Launch& launch) -> Launch {
                                      instructions.push_back(instruction);
                                      if (instruction.operands.empty())
                                        return launch;  // Run at once, so what follows is not known yet.
                                      return [&decide, launch] {
                                        decide();
                                        launch();
                                      };
                                    });
    try {
      Cluster alone;
      const double error = check.run(checker_, alone);
      note(check, instructions, error);
    } catch (const Enough&) {  // It has no bearing on these kernels.
    }
    return !is_whole_model;
  }

  bool has_homeless_orphans() const { return largest_.size() < orphans_.size(); }

  Survey take() {
    for (const auto& entry : largest_) survey_.cases.push_back(entry.second.second);
    return std::move(survey_);
  }

 private:
  bool is_wanted(const Instruction& instruction) const {
    const std::string name(instruction.call.name());
    return kernels_.contains(name) || orphans_.contains(name);
  }

  void note(const Check& check, const std::vector<Instruction>& instructions, double error) {
    std::set<std::string> wanted;
    for (const Instruction& instruction : instructions) {
      if (!is_wanted(instruction)) continue;
      const std::string& name = *wanted.emplace(instruction.call.name()).first;
      const auto known = largest_.find(name);
      if (orphans_.contains(name) &&
          instruction.bytes() > (known != largest_.end() ? known->second.first : 0))
        largest_.insert_or_assign(name, std::pair(instruction.bytes(), in_place_case(check, instruction)));
    }
    require(
        wanted.empty() || check.accepts(error),
        "wrong result: the selftest's {} in {} has an error of {:.3g}, over the tolerance of {:.3g}. It runs "
        "{}, so nothing is timed in that precision",
        check.name, name_of(check.precision), error, check.tolerance, fmt::join(wanted, ", "));
    survey_.passed.merge(wanted);
  }

  Device& checker_;
  const std::set<std::string>& kernels_;
  const std::set<std::string>& orphans_;
  std::map<std::string, std::pair<size_t, Case>> largest_;
  Survey survey_;
};

}  // namespace

Survey survey(Device& checker, DType precision, const std::set<std::string>& kernels,
              const std::set<std::string>& orphans) {
  Surveyor surveyor(checker, kernels, orphans);
  std::vector<Check> whole_models;
  for (const Check& check : checks_of(all_cases())) {
    if (check.precision == precision && !check.on_fast_path && !surveyor.visit(check, false))
      whole_models.push_back(check);
  }
  // Families list their plainest check first, and an orphan is more likely in the most elaborate.
  for (auto check = whole_models.rbegin(); check != whole_models.rend() && surveyor.has_homeless_orphans();
       ++check)
    surveyor.visit(*check, true);
  return surveyor.take();
}

}  // namespace kiln::lab
