find_package(nlohmann_json REQUIRED)

kiln_layer(train
  SOURCES checkpoint.cpp consistency.cpp evaluator.cpp flat_tensors.cpp progress_bar.cpp run_folder.cpp
          schedule.cpp start.cpp stop.cpp train.cpp trained_model.cpp trainer.cpp
  PUBLIC kiln_engine kiln_data kiln_io
  PRIVATE nlohmann_json::nlohmann_json)
