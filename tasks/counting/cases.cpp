#include "harness/cases.h"

#include "tasks/counting/oracle.h"

namespace kiln::harness {
namespace {

// Small enough that every tap of Lanczos' filter falls outside the image somewhere, and inside elsewhere.
double views_error(Device& device, DType precision, int channels, bool padded) {
  const Shape shape{kReductionCount + 1, 12, 16, channels};
  std::vector<Reduction> methods(shape[0]);
  for (size_t n = 0; n < methods.size(); ++n) methods[n] = static_cast<Reduction>((n + 3) % kReductionCount);
  Random random(3, RandomUse::synthetic);
  const Values images = random_values(random, elements(shape), precision);

  const reference::Tape tape(true);
  const reference::Array expected = reference::counting_views(variables(shape, images), methods);
  Trial trial(device, precision, true);
  const Tensor fed = trial.feed(shape, images, precision);
  const Tensor views = counting_views(fed, trial.feed_bytes({DType::int32, {shape[0]}}, methods));
  const std::vector results{padded ? pad_channels(views, 0, 1) : views};
  return relative_error(trial.run(results)[0],
                        values_of((padded ? pad_channels(expected, 0, 1) : expected).values));
}

double pair_loss_error(Device& device, DType precision, int pairs, int features, bool fused) {
  const Shape shape{10 * pairs, features};
  // The expected distance, so that some hinges are open and some are not.
  const auto margin = static_cast<float>(5 * features);
  constexpr double kSeed = 3;
  Random random(4, RandomUse::synthetic);
  const Values counts = random_values(random, elements(shape), precision);

  const reference::Tape tape(true);
  const reference::Array array = variables(shape, counts);
  const std::vector<reference::Real> expected = reference::counting_loss(array, margin);

  Trial trial(device, precision, true);
  const Tensor fed = trial.feed(shape, counts, precision);
  const CountingTerms terms = counting_loss(fed, margin);
  const std::vector<Values> actual = trial.run_with_gradients(
      {terms.loss, terms.matching, terms.hinge, terms.reduced_mean, terms.tile_mean, terms.distance_dy_tx,
       terms.distance_dx_ty, terms.distance_dx_dy},
      {terms.loss, trial.feed({}, {kSeed}, DType::fp32), {fed}}, {.fuse = fused, .poison = true});
  double error = relative_error(actual.back(), gradient_of(array, tape.gradients(expected[0] * kSeed)));
  for (size_t i = 0; i < expected.size(); ++i)
    error = worse(error, relative_error(actual[i], {expected[i].value}));
  return error;
}

}  // namespace

void counting_cases(Cases& cases) {
  cases.check("counting_views_grey", views_error, 1, false);
  cases.check("counting_views_padded", views_error, 3, true);
  cases.check("counting_loss", pair_loss_error, 11, 45, true);
  cases.check("counting_loss_one_pair_unfused", pair_loss_error, 1, 3, false);
}

}  // namespace kiln::harness
