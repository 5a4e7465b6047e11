#include "onnx/writer.h"

#include <protozero/pbf_writer.hpp>

#include "base/check.h"

namespace kiln::onnx {
namespace {

using protozero::pbf_writer;

// The numbers of the fields and types in onnx.proto.
namespace in_model {
enum : uint8_t {
  ir_version = 1,
  producer_name = 2,
  producer_version = 3,
  graph = 7,
  opset_import = 8,
  metadata_props = 14
};
}
namespace in_graph {
enum : uint8_t { node = 1, name = 2, initializer = 5, input = 11, output = 12 };
}
namespace in_node {
enum : uint8_t { input = 1, output = 2, name = 3, op_type = 4, attribute = 5 };
}
namespace in_attribute {
enum : uint8_t { name = 1, f = 2, i = 3, s = 4, ints = 8, type = 20 };
}
namespace in_tensor {
enum : uint8_t { dims = 1, data_type = 2, name = 8, raw_data = 9 };
}
enum class AttributeType : uint8_t { real = 1, integer = 2, text = 3, integers = 7 };
enum class ElementType : uint8_t { fp32 = 1, int64 = 7 };

constexpr int kIrVersion = 8;
constexpr int kOpset = 17;

void write_attribute(pbf_writer& node, const Attribute& attribute) {
  pbf_writer own(node, in_node::attribute);
  const auto is = [&](AttributeType type) { own.add_enum(in_attribute::type, static_cast<int>(type)); };
  own.add_string(in_attribute::name, attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    own.add_int64(in_attribute::i, *integer);
    is(AttributeType::integer);
  } else if (const auto* real = std::get_if<float>(&attribute.value)) {
    own.add_float(in_attribute::f, *real);
    is(AttributeType::real);
  } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    own.add_string(in_attribute::s, *text);
    is(AttributeType::text);
  } else {
    for (const int64_t item : std::get<Integers>(attribute.value)) own.add_int64(in_attribute::ints, item);
    is(AttributeType::integers);
  }
}

void write_initializer(std::string& bytes, const Name& name, ElementType type, const Shape& shape,
                       std::span<const std::byte> data) {
  pbf_writer graph(bytes);
  pbf_writer tensor(graph, in_graph::initializer);
  for (const int64_t extent : shape) tensor.add_int64(in_tensor::dims, extent);
  tensor.add_int32(in_tensor::data_type, static_cast<int>(type));
  tensor.add_string(in_tensor::name, name);
  tensor.add_bytes(in_tensor::raw_data, reinterpret_cast<const char*>(data.data()), data.size());
}

// A ValueInfoProto is { name = 1, type = 2 { tensor_type = 1 { elem_type = 1, shape = 2 { dim = 1 { value = 1
// or param = 2 } } } } }.
void write_port(std::string& bytes, int field, const Name& name, const Shape& shape) {
  pbf_writer graph(bytes);
  pbf_writer info(graph, field);
  info.add_string(1, name);
  pbf_writer type(info, 2);
  pbf_writer tensor(type, 1);
  tensor.add_int32(1, static_cast<int>(ElementType::fp32));
  pbf_writer extents(tensor, 2);
  for (const int64_t extent : shape) {
    pbf_writer dimension(extents, 1);
    extent < 0 ? dimension.add_string(2, "batch") : dimension.add_int64(1, extent);
  }
}

}  // namespace

Writer::Writer(const std::string& name) { pbf_writer(bytes_).add_string(in_graph::name, name); }

Name Writer::new_name(std::string_view kind) { return fmt::format("{}/{}_{}", layer_, kind, count_++); }

void Writer::add_node(const char* op, const std::vector<Name>& inputs, const Name& output,
                      const std::vector<Attribute>& attributes) {
  pbf_writer graph(bytes_);
  pbf_writer node(graph, in_graph::node);
  for (const Name& input : inputs) node.add_string(in_node::input, input);
  node.add_string(in_node::output, output);
  node.add_string(in_node::name, output);
  node.add_string(in_node::op_type, op);
  for (const Attribute& attribute : attributes) write_attribute(node, attribute);
}

Name Writer::node(const char* op, const std::vector<Name>& inputs, const std::vector<Attribute>& attributes) {
  Name output = new_name(op);
  add_node(op, inputs, output, attributes);
  return output;
}

Name Writer::floats(const Shape& shape, std::span<const float> values, const Name& name) {
  Name own = name.empty() ? new_name("constant") : name;
  write_initializer(bytes_, own, ElementType::fp32, shape, std::as_bytes(values));
  return own;
}

Name Writer::integers(const Integers& values) {
  Name own = new_name("constant");
  write_initializer(bytes_, own, ElementType::int64, {std::ssize(values)}, std::as_bytes(std::span(values)));
  return own;
}

Name Writer::input(const Name& name, const Shape& shape) {
  write_port(bytes_, in_graph::input, name, shape);
  return name;
}

void Writer::output(const Name& name, const Name& value, const Shape& shape) {
  add_node("Identity", {value}, name, {});
  write_port(bytes_, in_graph::output, name, shape);
}

std::string producer_mark() {
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(in_model::ir_version, kIrVersion);
  model.add_string(in_model::producer_name, "kiln");
  return bytes;
}

std::string model_of(const std::string& graph, const std::string& producer_version,
                     const std::map<std::string, std::string>& metadata) {
  require(graph.size() < 2'000'000'000, "the model takes over 2 GB, which one ONNX file cannot hold");
  std::string bytes = producer_mark();
  pbf_writer model(bytes);
  model.add_string(in_model::producer_version, producer_version);
  pbf_writer(model, in_model::opset_import).add_int64(2, kOpset);
  for (const auto& [key, value] : metadata) {
    pbf_writer entry(model, in_model::metadata_props);
    entry.add_string(1, key);
    entry.add_string(2, value);
  }
  model.add_message(in_model::graph, graph);
  return bytes;
}

}  // namespace kiln::onnx
