#include "tasks/built_in.h"

#include <mutex>

#include "tasks/classification/task.h"
#include "tasks/counting/task.h"
#include "tasks/keypoints/task.h"
#include "tasks/multi_label/task.h"
#include "tasks/probe/task.h"

namespace kiln {

void register_built_in_tasks() {
  static std::once_flag once;
  std::call_once(once, [] {
    tasks::register_classification();
    tasks::register_counting();
    tasks::register_keypoints();
    tasks::register_multi_label();
    tasks::register_probe();
  });
}

}  // namespace kiln
