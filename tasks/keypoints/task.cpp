// Bottom-up keypoints: every point of an image in one pass, grouped into instances by their embeddings.
#include "tasks/keypoints/task.h"

#include "base/check.h"
#include "data/warn.h"
#include "kiln/task.h"
#include "tasks/keypoints/coco_layout.h"
#include "tasks/keypoints/coco_source.h"
#include "tasks/keypoints/colors.h"
#include "tasks/keypoints/draw.h"
#include "tasks/keypoints/mirror.h"
#include "tasks/keypoints/report.h"

namespace kiln::keypoints {
namespace {

enum FieldNumber : size_t { kPoints, kIgnored, kColors, kImageSize };

/// AP rewards weak guesses, as long as they rank last.
constexpr double kThresholdForAp = 0.1;
constexpr int kUsualPeaks = 30;

Targets targets_of(const data::Sample& sample) {
  return {sample.field<PointTarget>(kPoints), sample.field<IgnoredRegion>(kIgnored)};
}

// A finding holds peaks and not groups, since AP and the rest group them at different thresholds. Their
// number comes first, which keeps an image without any apart from a bad one.
Finding finding_of(std::span<const Peak> peaks) {
  Finding finding{static_cast<float>(peaks.size())};
  for (const Peak& peak : peaks) {
    finding.insert(finding.end(), {static_cast<float>(peak.type), static_cast<float>(peak.at.x),
                                   static_cast<float>(peak.at.y), peak.score, peak.embedding});
  }
  return finding;
}

std::vector<Peak> peaks_of(const Finding& finding) {
  std::vector<Peak> peaks;
  for (size_t i = 1; i < finding.size(); i += 5)
    peaks.push_back(
        {static_cast<int>(finding[i]), {finding[i + 1], finding[i + 2]}, finding[i + 3], finding[i + 4]});
  return peaks;
}

class KeypointTask : public Task, public OwnFormat, public OwnPlacement {
 public:
  KeypointTask() : Task({.class_labels = false, .takes_any_size = true}) {}

  std::vector<Flag> training_flags() override {
    return {
        {"--zoom", &zoom_, "Least and greatest random factor on the image's size", {0.05, 20}},
        {"--rotate", &degrees_, "Largest random rotation, in degrees", {0, 180}},
        {"--translate", &translation_, "Largest random shift, as a share of the input's size", {0, 1}},
        {"--flip-pairs", &flip_pairs_, "Keypoints that --hflip swaps, two by two [left and right, by name]"},
        {"--flip-unpaired", &flips_unpaired_, "Flip even if keypoints that do not pair up may have a side"},
        {"--lighting", &lighting_, "Deviation of the noise along the principal colours", {0, 10}},
        {"--pull-weight",
         &pull_weight_,
         "Of the loss that draws an instance's embeddings together",
         {0, 1e6}},
        {"--push-weight", &push_weight_, "Of the loss that drives instances apart", {0, 1e6}},
        {"--offset-weight", &offset_weight_, "Of the loss on a point's place in its cell", {0, 1e6}}};
  }

  std::vector<Flag> model_flags() override {
    return {{"--category", &category_, "Name or id of the COCO category to use [all that have keypoints]"},
            {"--peak-threshold",
             &threshold_,
             "Probability that a point must exceed; AP takes 0.1 at most",
             {1e-3, 0.999}},
            {"--max-peaks",
             &most_peaks_,
             "Of each type in an image [30, or the most instances in a training image]",
             {1, 1e6}},
            {"--max-detections", &most_detections_, "Of an image, that count toward AP", {1, 1e6}},
            {"--oks-sigmas",
             &sigmas_,
             "One for each type, or one for all [the file's, COCO's, or 0.075]",
             {1e-6, 100}}};
  }

  std::vector<Flag> learnt_from_data() override {
    return {{"--skeleton", &skeleton_},
            {"--category-id", &category_id_},
            {"--most-instances", &capacity_, {}, {1, 1e6}}};
  }

  void configure(TaskSetup setup) override {
    require(setup.model.features && setup.model.task == "keypoints",
            "{} has no keypoint heads; use a model such as pose_hrnet_w32", setup.model.name);
    for (const ImageSize size : {setup.preprocessing.size, setup.validation_size()}) {
      require(size.is_multiple_of(kStride),
              "keypoints need an --img-size, or a height and a width, that {} divides, not {}", kStride,
              to_string(size));
    }
    require(zoom_.size() == 2 && zoom_[0] <= zoom_[1], "--zoom takes two numbers, the smaller first");
    setup.classes.resize(setup.options.classes);  // A benchmark's have no names.
    require(sigmas_.size() <= 1 || sigmas_.size() == setup.classes.size(),
            "--oks-sigmas has {} values, and there are {} types of keypoint", sigmas_.size(),
            setup.classes.size());
    mirrored_ = mirrored_types(setup.classes, flip_pairs_);
    const bool sides_are_given = flips_unpaired_ || !flip_pairs_.empty();
    bars_flip_ = sides_are_given ? std::nullopt : type_of_unknown_side(setup.classes, mirrored_);
    Task::configure(std::move(setup));
  }

  bool recognizes(const std::string& path) const override { return is_coco(path); }

  data::Dataset open(const data::DatasetOptions& options) override {
    CocoFiles files = find_coco_files(options.data);
    if (!options.val_data.empty()) {
      if (files.validation) files.others.push_back(*files.validation);
      files.validation = find_coco_files(options.val_data).for_evaluation();
    }
    auto train = std::make_unique<CocoSource>(files.main, options, category_);
    const Category category = train->category();
    require(options.num_classes.value_or(std::ssize(category.types)) == std::ssize(category.types),
            "--num-classes is {}, but {} has {} types of keypoint", options.num_classes.value_or(0),
            files.main.string(), category.types.size());
    skeleton_ = category.skeleton;
    category_id_ = spelling(category.id);
    capacity_ = std::max(train->most_instances(), 1);
    auto validation = files.validation ? open_scored(*files.validation, options, category.types) : nullptr;
    std::erase(files.others, files.validation);
    data::note_left_out(files.others);
    data::note_validation(as_split(files.main),
                          validation ? std::optional(as_split(*files.validation)) : std::nullopt, false);
    return {std::move(train), std::move(validation), category.types};
  }

  std::unique_ptr<data::Source> open_for_evaluation(const data::DatasetOptions& options) const override {
    const std::filesystem::path file = find_coco_files(options.data).for_evaluation();
    std::unique_ptr<data::Source> source = open_scored(file, options, setup().classes);
    if (!options.allow_unlabelled) data::note_scored(as_split(file));
    return source;
  }

  std::vector<data::Field> fields() const override {
    return {data::Field::of<PointTarget>(int64_t{capacity_} * types()),
            data::Field::of<IgnoredRegion>(capacity_), data::Field::of<ColorMap>(),
            data::Field::of<data::Size>()};
  }

  void check(const data::Augmentation& asked) const override {
    require(!asked.mixing.enabled() && asked.erase_probability == 0,
            "--mixup, --cutmix and --reprob do not apply to keypoints");
    require(!asked.policy && asked.vflip == 0 && asked.grey_probability == 0 && asked.blur_probability == 0 &&
                asked.jitter_probability == 1,
            "--aa, --vflip, --grayscale-prob, --gaussian-blur-prob and --color-jitter-prob do not apply to "
            "keypoints");
    const data::Augmentation usual;
    require((asked.crop == usual.crop || asked.crop == data::Crop::centre) && asked.scale == usual.scale &&
                (asked.ratio == usual.ratio || asked.ratio == data::usual_ratio(setup().preprocessing.size)),
            "--crop, --scale and --ratio do not apply to keypoints; use --zoom, --translate and --rotate");
    if (!bars_flip_ || asked.hflip == 0) return;
    data::warn_on_first_rank(
        "images are not flipped, as it is unknown what the keypoint '{}' becomes in a mirror. Name the pairs "
        "with --flip-pairs, or add --flip-unpaired if it has no side",
        *bars_flip_);
  }

  void prepare(data::Original& original, const data::Sample& sample) const override {
    const data::Augmentation* augmentation = original.augmentation();
    const bool augments = augmentation != nullptr && augmentation->enabled;
    const Placement placement(original.size(), sample.pixels.size(),
                              augments ? random_pose(augmentation->hflip, original.random()) : Pose{});
    placement.paint(original, sample.pixels);
    sample.field<data::Size>(kImageSize)[0] = original.size();
    sample.field<ColorMap>(kColors)[0] =
        augments ? random_colors(sample.pixels, augmentation->jitter, lighting_, original.random())
                 : ColorMap{};
    if (augmentation == nullptr) return;
    const auto& source = dynamic_cast<const CocoSource&>(original.source());
    encode(source.images()[sample.index].instances, placement, mirrored_, targets_of(sample));
  }

  void invent(Random& random, const data::Sample& sample) const override {
    const data::Size canvas = sample.pixels.size();
    std::vector instances(std::min(capacity_, 4), Instance{Points(types())});
    for (Instance& instance : instances) {
      for (std::optional<Point>& point : instance.points)
        point = {random.uniform(0, canvas.width), random.uniform(0, canvas.height)};
    }
    encode(instances, Placement(canvas, canvas), mirrored_, targets_of(sample));
    sample.field<ColorMap>(kColors)[0] = {};
  }

  Loss loss(const Scope& scope, const TaskInputs& batch) const override {
    const Heads maps =
        heads(scope, normalize_recolored(batch.images, setup().normalization, batch.fields[kColors]));
    (scope / "loss").enter();
    const Tensor focal = focal_loss(maps.logits, batch.fields[kPoints], batch.fields[kIgnored]);
    const PointScores scores = point_losses(maps.embeddings, maps.offsets, batch.fields[kPoints]);
    const Tensor pull = scores.pull * pull_weight_;
    const Tensor push = scores.push * push_weight_;
    const Tensor offset = scores.offset * offset_weight_;
    return {focal + pull + push + offset,
            {{"focal", focal}, {"pull", pull}, {"push", push}, {"offset", offset}}};
  }

  Scoring scoring() const override {
    return {{"ap", "ap50", "ap75", "ar", "pck"}, {"ap", Better::higher}, {"ap50", "ap75", "ar", "pck"}};
  }

  std::vector<Tensor> outputs(const Scope& scope, Tensor images) const override {
    const Heads maps = heads(scope, normalized(images));
    return {maps.logits, maps.offsets, maps.embeddings};
  }

  Finding interpret(std::span<const std::span<const float>> outputs,
                    const data::Sample& sample) const override {
    const Placement placement(sample.field<data::Size>(kImageSize)[0], sample.pixels.size());
    return finding_of(find_peaks({types(), outputs[0], outputs[1], outputs[2]}, placement, lower_threshold(),
                                 most_peaks()));
  }

  std::vector<double> score(const data::Source& source, std::span<const Finding> findings) const override {
    const auto& coco = dynamic_cast<const CocoSource&>(source);
    const std::vector<double> sigmas = sigmas_for(coco);
    const CocoScores scores =
        coco_scores(coco.images(), group_all(findings, lower_threshold()), sigmas, most_detections_);
    return {scores.ap, scores.ap50, scores.ap75, scores.ar,
            pck(coco.images(), group_all(findings, threshold_), sigmas)};
  }

  std::string describe(const Finding& finding, const std::string& file, bool json) const override {
    const std::vector<Peak> peaks = peaks_of(finding);
    std::vector<int> counts(types());
    for (const Peak& peak : peaks) counts[peak.type] += peak.score > threshold_ ? 1 : 0;
    if (std::ranges::max(counts) == most_peaks())
      console::warn("{} may have more than {} points of one type; raise --max-peaks", file, most_peaks());
    const std::vector<Detection> detections = group(peaks, types(), threshold_);
    return json ? detections_as_json(file, detections)
                : detections_as_text(file, detections, setup().classes);
  }

  std::string results(const data::Source& source, std::span<const Finding> findings) const override {
    return coco_results(source, group_all(findings, lower_threshold()), id_from(category_id_));
  }

  Table per_class(const data::Source& source, std::span<const Finding> findings) const override {
    const auto& coco = dynamic_cast<const CocoSource&>(source);
    Table table{{"keypoint", "points", "pck"}};
    for (const PointCounts& own :
         count_points(coco.images(), group_all(findings, threshold_), sigmas_for(coco)))
      table.rows.push_back({setup().classes[table.rows.size()], own.labelled, own.percent()});
    return table;
  }

  Table per_image(const data::Source& source, std::span<const Finding> findings) const override {
    return detections_as_table(source, group_all(findings, threshold_), setup().classes);
  }

  bool can_draw() const override { return true; }

  void draw(const Finding& finding, data::MutableView image) const override {
    draw_detections(group(peaks_of(finding), types(), threshold_), skeleton_, image);
  }

  void draw_targets(const data::Sample& sample) const override {
    apply_clipped(sample.field<ColorMap>(kColors)[0], sample.pixels);
    draw_encoded(targets_of(sample), types(), skeleton_, sample.pixels);
  }

 private:
  struct Heads {
    Tensor logits, offsets, embeddings;
  };

  int types() const { return setup().options.classes; }
  int most_peaks() const { return most_peaks_.value_or(std::max(kUsualPeaks, capacity_ + 1)); }
  double lower_threshold() const { return std::min(threshold_, kThresholdForAp); }

  std::vector<double> sigmas_for(const CocoSource& coco) const {
    std::vector<double> sigmas = sigmas_.empty() ? usual_sigmas(coco.category()) : sigmas_;
    sigmas.resize(types(), sigmas.front());
    return sigmas;
  }

  Heads heads(const Scope& scope, Tensor input) const {
    const NamedTensors maps = setup().model.features(scope, input, setup().options);
    const auto head = [&](const char* name, int channels) {
      const Shape shape{input.shape()[0], input.shape()[1] / kStride, input.shape()[2] / kStride, channels};
      require(maps.contains(name) && maps.at(name).shape() == shape, "{} has no {} map named '{}'",
              setup().model.name, to_string(shape), name);
      return maps.at(name);
    };
    return {head("hm", types()), head("reg", 2), head("em", types())};
  }

  std::unique_ptr<data::Source> open_scored(const std::filesystem::path& file,
                                            const data::DatasetOptions& options,
                                            const data::Classes& names) const {
    auto source = std::make_unique<CocoSource>(file, options, category_);
    source->require_types(names);
    if (source->most_instances() > std::min(most_detections_, most_peaks())) {
      data::warn_on_first_rank(
          "{} has an image with {} instances; to score them all, raise --max-detections from {} "
          "and --max-peaks from {}",
          file.string(), source->most_instances(), most_detections_, most_peaks());
    }
    return source;
  }

  Pose random_pose(double flip, Random& random) const {
    return {
        .zoom = random.uniform(zoom_[0], zoom_[1]),
        .degrees = random.uniform(-degrees_, degrees_),
        .shift = {random.uniform(-translation_, translation_), random.uniform(-translation_, translation_)},
        .flip = random.chance(flip) && !bars_flip_};
  }

  std::vector<std::vector<Detection>> group_all(std::span<const Finding> findings, double threshold) const {
    std::vector<std::vector<Detection>> detections;
    detections.reserve(findings.size());
    for (const Finding& finding : findings)
      detections.push_back(group(peaks_of(finding), types(), threshold));
    return detections;
  }

  std::vector<double> zoom_{1, 1};
  double degrees_ = 0;
  double translation_ = 0;
  std::vector<std::string> flip_pairs_;
  bool flips_unpaired_ = false;
  double lighting_ = 0;
  float pull_weight_ = 1;
  float push_weight_ = 1;
  float offset_weight_ = 0.1F;

  std::string category_;
  double threshold_ = 0.3;
  std::optional<int> most_peaks_;
  int most_detections_ = 20;
  std::vector<double> sigmas_;

  std::vector<double> skeleton_;
  std::string category_id_ = "1";
  int capacity_ = 20;  // The instances that a sample has room for. Without data, as many as in COCO.

  std::vector<int> mirrored_;
  std::optional<std::string> bars_flip_;  // A type whose mirror image is unknown.
};

}  // namespace
}  // namespace kiln::keypoints

void kiln::tasks::register_keypoints() {
  register_task("keypoints", [] { return std::make_unique<keypoints::KeypointTask>(); });
}
