#pragma once

#include <cudnn.h>

#include <any>
#include <array>
#include <map>
#include <string>
#include <vector>

#include "standin/refusal.h"

namespace kiln::standin {

using Attribute = cudnnBackendAttributeName_t;

/// The attributes under which each of the three passes takes its operands.
struct PassAttributes {
  std::array<Attribute, 3> tensors;  ///< x, w, y, or their gradients.
  Attribute window;
  Attribute alpha;
  Attribute beta;
};

/// Null unless `type` is a convolution operation.
const PassAttributes* pass_attributes(cudnnBackendDescriptorType_t type);

/// In the order of Stage::Kind::norm_gradients.
inline const std::vector<Attribute> kNormGradientInputs{
    CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_X_DESC, CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DY_DESC,
    CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MEAN_DESC, CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_INVSTD_DESC,
    CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_BN_SCALE_DESC};
inline const std::vector<Attribute> kNormGradientOutputs{
    CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_BIAS_DESC, CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_SCALE_DESC,
    CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_DY_SCALE_DESC, CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_X_SCALE_DESC,
    CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_BIAS};

/// A backend descriptor: a bag of typed attributes until it is finalized, and read-only from then on.
/// One that is given to another as an attribute is copied.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptorType_t type() const { return type_; }
  bool finalized() const { return finalized_; }

  // What the caller does, checked.
  void set(Attribute name, cudnnBackendAttributeType_t tag, int64_t count, const void* values);
  void set(Attribute name, std::vector<Descriptor> children);
  /// Returns the number of elements written or, if `capacity` is zero, the number that there are.
  int64_t get(Attribute name, cudnnBackendAttributeType_t tag, int64_t capacity, void* values) const;

  // What finalizing does.
  bool has(Attribute name) const { return values_.contains(name) || children_.contains(name); }
  cudnnBackendAttributeType_t tag(Attribute name) const { return value(name).tag; }
  const std::vector<Descriptor>& children(Attribute name) const;
  const Descriptor& child(Attribute name) const { return children(name).front(); }

  template <class T>
  std::vector<T> all(Attribute name) const {
    const std::string& bytes = value(name).bytes;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some attributes are arrays of handles.
    std::vector<T> elements(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(elements.data()), bytes.size());
    return elements;
  }

  template <class T>
  T one(Attribute name) const {
    const std::vector<T> elements = all<T>(name);
    expect(elements.size() == 1, CUDNN_STATUS_BAD_PARAM, "attribute {} takes one element", int{name});
    return elements[0];
  }

  /// Adds an attribute for the caller to read.
  template <class T>
  void publish(Attribute name, cudnnBackendAttributeType_t tag, const std::vector<T>& elements) {
    values_[name] = {tag, {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)}};
  }
  void publish(Attribute name, std::vector<Descriptor> children) { children_[name] = std::move(children); }

  /// `meaning` is what the attributes have been found to describe.
  void seal(std::any meaning);

  template <class T>
  const T& meaning() const {
    expect(finalized_, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED, "a descriptor has not been finalized");
    const T* found = std::any_cast<T>(&meaning_);
    expect(found != nullptr, CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE, "a descriptor is of the wrong type");
    return *found;
  }

 private:
  struct Value {
    cudnnBackendAttributeType_t tag;
    std::string bytes;
  };

  const Value& value(Attribute name) const;
  void check_settable(Attribute name, cudnnBackendAttributeType_t tag) const;

  cudnnBackendDescriptorType_t type_;
  std::map<Attribute, Value> values_;
  std::map<Attribute, std::vector<Descriptor>> children_;
  bool finalized_ = false;
  std::any meaning_;
};

}  // namespace kiln::standin
