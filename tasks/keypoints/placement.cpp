#include "tasks/keypoints/placement.h"

#include <numbers>

namespace kiln::keypoints {
namespace {

// The two pixels around a coordinate, and the second's share in 256ths. The edge pixels extend outward.
struct Between {
  Between(double coordinate, int pixels) {
    const auto fixed = static_cast<int64_t>(std::clamp(coordinate - 0.5, 0.0, pixels - 1.0) * 512 + 1) / 2;
    first = static_cast<int>(fixed / 256);
    second = std::min(first + 1, pixels - 1);
    share = static_cast<int>(fixed % 256);
  }

  int blend(int of_first, int of_second) const { return of_first * (256 - share) + of_second * share; }

  int first;
  int second;
  int share;
};

void sample_bilinear(data::ImageView image, Point at, uint8_t* pixel) {
  const Between x(at.x, image.width);
  const Between y(at.y, image.height);
  for (int c = 0; c < image.channels; ++c) {
    const auto along = [&](int row) {
      return x.blend(image.at(x.first, row)[c], image.at(x.second, row)[c]);
    };
    pixel[c] = (y.blend(along(y.first), along(y.second)) + 0x8000) >> 16;
  }
}

double scale_to_fit(data::Size image, data::Size canvas, double zoom) {
  return std::min(zoom * canvas.width / image.width, zoom * canvas.height / image.height);
}

}  // namespace

Placement::Placement(data::Size image, data::Size canvas, const Pose& pose)
    : image_(image),
      canvas_(canvas),
      scale_(scale_to_fit(image, canvas, pose.zoom)),
      mirror_(pose.flip ? -1 : 1),
      cosine_(std::cos(pose.degrees * std::numbers::pi / 180)),
      sine_(std::sin(pose.degrees * std::numbers::pi / 180)),
      centre_{(0.5 + pose.shift.x) * canvas.width, (0.5 + pose.shift.y) * canvas.height} {}

Point Placement::on_canvas(Point in_image) const {
  const double x = (in_image.x - image_.width / 2.0) * scale_ * mirror_;
  const double y = (in_image.y - image_.height / 2.0) * scale_;
  return {centre_.x + cosine_ * x - sine_ * y, centre_.y + sine_ * x + cosine_ * y};
}

Point Placement::in_image(Point on_canvas) const {
  const double x = (on_canvas.x - centre_.x) / scale_;
  const double y = (on_canvas.y - centre_.y) / scale_;
  return {image_.width / 2.0 + (cosine_ * x + sine_ * y) * mirror_,
          image_.height / 2.0 - sine_ * x + cosine_ * y};
}

bool Placement::is_in_image(Point point) const {
  return point.x >= 0 && point.x <= image_.width && point.y >= 0 && point.y <= image_.height;
}

bool Placement::shows(Point in_image) const {
  constexpr double kRounding = 1e-6;  // A point on the image's edge may land just past the canvas's.
  const Point point = on_canvas(in_image);
  return is_in_image(in_image) && std::min(point.x, point.y) >= -kRounding &&
         point.x <= canvas_.width + kRounding && point.y <= canvas_.height + kRounding;
}

void Placement::paint(data::Original& original, data::MutableView canvas) const {
  const auto reduced = [&](int side) { return std::clamp<int>(std::lround(side * scale_), 1, side); };
  const data::ImageView pixels = original.resized({reduced(image_.width), reduced(image_.height)});
  const Point reduction{1.0 * pixels.width / image_.width, 1.0 * pixels.height / image_.height};
  const Point step{cosine_ * mirror_ / scale_, -sine_ / scale_};
  for (int y = 0; y < canvas.height; ++y) {
    std::fill_n(canvas.row(y), canvas.row_bytes(), 0);
    Point from = in_image({0.5, y + 0.5});
    for (int x = 0; x < canvas.width; ++x, from = {from.x + step.x, from.y + step.y}) {
      if (is_in_image(from))
        sample_bilinear(pixels, {from.x * reduction.x, from.y * reduction.y}, canvas.at(x, y));
    }
  }
}

}  // namespace kiln::keypoints
