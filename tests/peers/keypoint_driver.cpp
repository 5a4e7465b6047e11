// The keypoint task's parts, for the tests that compare them with PyTorch and pycocotools.
//
//   keypoint_driver loss|score COCO.json IN.safetensors OUT.safetensors
//
// loss:  IN holds the maps `hm`, `reg` and `em` of one batch of all the images, and `hflip`. OUT holds the
//        `order` of the images in that batch, `loss`, each of its terms, and `gradient.<map>`.
// score: IN holds `detections`, a row for each: its image's index, its score, and x, y and score for each
// point.
//        OUT holds `scores`: AP, AP50, AP75 and AR.
#include "base/console.h"
#include "harness/trial.h"
#include "io/safetensors.h"
#include "step/devices.h"
#include "task/batches.h"
#include "tasks/keypoints/coco_source.h"
#include "tasks/keypoints/metrics.h"
#include "tasks/keypoints/task.h"

namespace kiln::keypoints {
namespace {

template <class Values>
io::StoredTensor stored(const Values& values) {
  return {{std::ssize(values)}, std::vector<float>(values.begin(), values.end())};
}

io::TensorFile loss(const std::string& annotations, const io::TensorFile& in) {
  Cluster cluster;
  const std::unique_ptr<Device> device = open_device("cpu", {}, cluster);
  harness::Trial trial(*device, DType::fp32, true);
  NamedTensors maps;
  std::vector<Tensor> sources;
  for (const char* name : {"em", "hm", "reg"}) {
    const io::StoredTensor& map = in.tensors.at(name);
    sources.push_back(maps[name] =
                          trial.feed(map.shape, {map.values.begin(), map.values.end()}, DType::fp32));
  }
  const Shape shape = maps["hm"].shape();
  const int batch = static_cast<int>(shape[0]);
  const int size = 4 * static_cast<int>(shape[1]);

  tasks::register_keypoints();
  const std::unique_ptr<Task> task = make_task("keypoints");
  const data::Dataset dataset = task->open({.data = annotations, .allow_unlabelled = true});
  task->configure({.model = {.task = "keypoints", .features = [&](const auto&...) { return maps; }},
                   .options = {.classes = static_cast<int>(dataset.classes.size())},
                   .preprocessing = {.size = size},
                   .classes = dataset.classes});
  data::Loader loader(*dataset.train,
                      for_task({.preprocessing = {.size = size},
                                .augmentation = {.hflip = in.tensors.at("hflip").values.at(0)},
                                .batch_size = batch},
                               *task));
  loader.start();
  const data::Batch samples = loader.next();

  TaskInputs inputs{trial.feed_bytes({DType::uint8, {batch, size, size, 3}},
                                     std::vector(samples.pixels.begin(), samples.pixels.end()))};
  for (size_t f = 0; f < task->fields().size(); ++f) {
    std::vector<std::byte> bytes;
    for (int i = 0; i < batch; ++i)
      std::ranges::copy(samples.samples[i].fields[f], std::back_inserter(bytes));
    inputs.fields.push_back(trial.feed_bytes({DType::uint8, {batch, std::ssize(bytes) / batch}}, bytes));
  }
  const Loss traced = task->loss(Scope(trial.graph()), inputs);

  std::vector<std::string> names{"loss"};
  Tensors results{traced.total};
  for (const Term& term : traced.terms) {
    names.push_back(term.name);
    results.push_back(term.value);
  }
  for (const auto& [name, map] : maps) names.push_back("gradient." + name);
  const std::vector<harness::Values> values =
      trial.run_with_gradients(results, {traced.total, trial.feed({}, {1}, DType::fp32), sources});

  io::TensorFile out;
  for (size_t i = 0; i < names.size(); ++i) out.tensors[names[i]] = stored(values[i]);
  std::vector<int64_t> order(batch);
  std::ranges::transform(samples.samples, order.begin(), &data::Sample::index);
  out.tensors["order"] = stored(order);
  return out;
}

io::TensorFile score(const std::string& annotations, const io::TensorFile& in) {
  const CocoSource source(annotations, {}, "");
  const io::StoredTensor& rows = in.tensors.at("detections");
  std::vector<std::vector<Detection>> detections(source.size());
  for (int64_t i = 0; i < rows.shape[0]; ++i) {
    const float* row = &rows.values[i * rows.shape[1]];
    Detection detection{.score = row[1]};
    for (int64_t j = 2; j < rows.shape[1]; j += 3)
      detection.points.push_back({{row[j], row[j + 1]}, row[j + 2]});
    detections.at(static_cast<size_t>(row[0])).push_back(detection);
  }
  for (std::vector<Detection>& own : detections)
    std::ranges::stable_sort(own, std::greater(), &Detection::score);
  const auto [ap, ap50, ap75, ar] = coco_scores(source.images(), detections, usual_sigmas(source.category()));
  io::TensorFile out;
  out.tensors["scores"] = stored(std::vector{ap, ap50, ap75, ar});
  return out;
}

}  // namespace
}  // namespace kiln::keypoints

int main(int argc, char** argv) {
  try {
    kiln::require(argc == 5, "usage: keypoint_driver loss|score COCO.json IN.safetensors OUT.safetensors");
    const auto run = std::string_view(argv[1]) == "loss" ? kiln::keypoints::loss : kiln::keypoints::score;
    kiln::io::write_safetensors(argv[4], run(argv[2], kiln::io::read_safetensors(argv[3])));
    return 0;
  } catch (const std::exception& error) {
    kiln::console::line(error.what());
    return 1;
  }
}
