// ONNX's protocol buffers, as far as an export needs them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kiln/shape.h"

namespace kiln::onnx {

/// The name of a value in the ONNX graph.
using Name = std::string;
using Integers = std::vector<int64_t>;

struct Attribute {
  const char* name;
  std::variant<int64_t, float, std::string, Integers> value;
};

/// Builds a GraphProto of floats. An extent of -1 in its input or output is the batch.
class Writer {
 public:
  explicit Writer(const std::string& name);

  /// What the values from here on are named after.
  void set_layer(std::string layer) { layer_ = std::move(layer); }

  Name node(const char* op, const std::vector<Name>& inputs, const std::vector<Attribute>& attributes = {});
  /// An empty `name` takes a new one.
  Name floats(const Shape& shape, std::span<const float> values, const Name& name = {});
  Name number(float value) { return floats({}, {&value, 1}); }
  Name integers(const Integers& values);

  Name input(const Name& name, const Shape& shape);
  void output(const Name& name, const Name& value, const Shape& shape);

  const std::string& bytes() const { return bytes_; }

 private:
  Name new_name(std::string_view kind);
  void add_node(const char* op, const std::vector<Name>& inputs, const Name& output,
                const std::vector<Attribute>& attributes);

  std::string bytes_;
  std::string layer_;
  int count_ = 0;
};

/// How every ModelProto from here starts.
std::string producer_mark();

/// A ModelProto of opset 17.
std::string model_of(const std::string& graph, const std::string& producer_version,
                     const std::map<std::string, std::string>& metadata);

}  // namespace kiln::onnx
