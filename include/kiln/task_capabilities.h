// What few tasks need. A task that does derives from these too, and kiln finds them with `Task::as`.
#pragma once

#include "kiln/flag.h"
#include "kiln/task_scoring.h"

namespace kiln {

/// For a task whose `open` reads a format of its own, such as a field's annotation files.
class OwnFormat {
 public:
  virtual ~OwnFormat() = default;

  /// Whether `path` is in that format, so that commands without a model need no `--task` for it.
  virtual bool recognizes(const std::string& path) const = 0;
  /// What `open` fills in. It is stored with the weights as model flags are, but is on no command line.
  virtual std::vector<Flag> learnt_from_data() = 0;
  /// The file that `kiln predict --results` writes, for the format's own evaluator.
  virtual std::string results(const data::Source& source, std::span<const Finding> findings) const = 0;
};

/// For a task whose targets lie in the image. Its `prepare` places the image itself, and moves them along,
/// where others take `Original::crop`.
class OwnPlacement {
 public:
  virtual ~OwnPlacement() = default;

  /// Throws a kiln::Error if the run's flags ask for something that `prepare` would not do.
  virtual void check(const data::Augmentation& augmentation) const = 0;
  /// Marks a prepared sample's targets on its own pixels, for `kiln data preview` and TensorBoard.
  virtual void draw_targets(const data::Sample& sample) const = 0;
};

}  // namespace kiln
