// How an image, and its points with it, is laid on the model's canvas.
#pragma once

#include "kiln/sample.h"
#include "tasks/keypoints/annotations.h"

namespace kiln::keypoints {

/// What augmentation changes. The default scales the image to just fit the canvas, and centres it.
struct Pose {
  double zoom = 1;
  double degrees = 0;  ///< Clockwise.
  Point shift = {};    ///< In the canvas's width and height.
  bool flip = false;
};

class Placement {
 public:
  Placement(data::Size image, data::Size canvas, const Pose& pose = {});

  Point on_canvas(Point in_image) const;
  Point in_image(Point on_canvas) const;
  /// Whether the point is in the image, and lands on the canvas.
  bool shows(Point in_image) const;

  /// Canvas pixels to an image pixel.
  double scale() const { return scale_; }
  data::Size canvas() const { return canvas_; }
  bool flips() const { return mirror_ < 0; }

  /// Bilinear, after an antialiased reduction. The rest of the canvas is black.
  void paint(data::Original& original, data::MutableView canvas) const;

 private:
  bool is_in_image(Point point) const;

  data::Size image_;
  data::Size canvas_;
  double scale_;
  double mirror_;
  double cosine_;
  double sine_;
  Point centre_;  // Where the image's lands.
};

}  // namespace kiln::keypoints
