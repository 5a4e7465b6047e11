find_package(nlohmann_json REQUIRED)

kiln_layer(train COLD
  SOURCES checkpoint.cpp consistency.cpp evaluator.cpp flat_tensors.cpp model_card.cpp
          position_statistics.cpp progress_bar.cpp run_folder.cpp schedule.cpp start.cpp stop.cpp
          stored_model.cpp timm_export.cpp timm_import.cpp train.cpp trained_model.cpp trainer.cpp
          figures.cpp session.cpp settings.cpp warm_start.cpp
  PUBLIC kiln_engine kiln_data kiln_io
  PRIVATE nlohmann_json::nlohmann_json)
