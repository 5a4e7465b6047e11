// Every command of the `kiln` program, one to a source file.
#pragma once

#include "cli/command.h"

namespace kiln::cli {

Command train_command();
Command sweep_command();
Command eval_command();
Command predict_command();
Command export_command();
Command report_command();
Command models_command();
Command data_check_command();
Command data_preview_command();
Command data_pack_command();
Command bench_step_command();
Command bench_kernels_command();
Command bench_data_command();
Command bench_allreduce_command();
Command bench_infer_command();
Command plan_command();
Command selftest_command();

}  // namespace kiln::cli
