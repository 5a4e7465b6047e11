#include "standin/cudnn_descriptor.h"

#include <algorithm>

// cuDNN 9 still takes the handle attributes that it has deprecated.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace kiln::standin {
namespace {

using Tag = cudnnBackendAttributeType_t;
using Schema = std::multimap<Attribute, Tag>;

/// What may be set on a descriptor, with the types that it may be given in.
Schema schema_of(cudnnBackendDescriptorType_t type) {
  constexpr Tag kInteger = CUDNN_TYPE_INT64;
  constexpr Tag kChild = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  if (const PassAttributes* pass = pass_attributes(type)) {
    return {{pass->tensors[0], kChild},     {pass->tensors[1], kChild},      {pass->tensors[2], kChild},
            {pass->window, kChild},         {pass->alpha, CUDNN_TYPE_FLOAT}, {pass->alpha, CUDNN_TYPE_DOUBLE},
            {pass->beta, CUDNN_TYPE_FLOAT}, {pass->beta, CUDNN_TYPE_DOUBLE}};
  }
  switch (type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
      return {
          {CUDNN_ATTR_TENSOR_UNIQUE_ID, kInteger},      {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
          {CUDNN_ATTR_TENSOR_DIMENSIONS, kInteger},     {CUDNN_ATTR_TENSOR_STRIDES, kInteger},
          {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kInteger}, {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN}};
    case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
      return {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE},
              {CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION},
              {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE}};
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return {{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, kChild},
              {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, kChild},
              {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, kChild},
              {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, kChild},
              {CUDNN_ATTR_OPERATION_POINTWISE_DYDESC, kChild},
              {CUDNN_ATTR_OPERATION_POINTWISE_DXDESC, kChild}};
    case CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR:
      return {{CUDNN_ATTR_OPERATION_GENSTATS_MODE, CUDNN_TYPE_GENSTATS_MODE},
              {CUDNN_ATTR_OPERATION_GENSTATS_MATH_PREC, CUDNN_TYPE_DATA_TYPE},
              {CUDNN_ATTR_OPERATION_GENSTATS_XDESC, kChild},
              {CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC, kChild},
              {CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC, kChild}};
    case CUDNN_BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR: {
      Schema schema{{CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MATH_PREC, CUDNN_TYPE_DATA_TYPE}};
      for (const Attribute name : kNormGradientInputs) schema.emplace(name, kChild);
      for (const Attribute name : kNormGradientOutputs) schema.emplace(name, kChild);
      return schema;
    }
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
      return {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE},
              {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE},
              {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, kInteger},
              {CUDNN_ATTR_CONVOLUTION_DILATIONS, kInteger},
              {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, kInteger},
              {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, kInteger},
              {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, kInteger}};
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      return {{CUDNN_ATTR_OPERATIONGRAPH_OPS, kChild}, {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE}};
    case CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR:
      return {{CUDNN_ATTR_DEVICEPROP_DEVICE_ID, CUDNN_TYPE_INT32},
              {CUDNN_ATTR_DEVICEPROP_HANDLE, CUDNN_TYPE_HANDLE},
              {CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR}};
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      return {{CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE},
              {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, kChild},
              {CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, kChild}};
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
      return {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, kChild},
              {CUDNN_ATTR_ENGINE_GLOBAL_INDEX, kInteger},
              {CUDNN_ATTR_ENGINE_DEVICEPROP, kChild}};
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
      return {{CUDNN_ATTR_ENGINECFG_ENGINE, kChild}};
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      return {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, kChild},
              {CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR},
              {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE},
              {CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, kChild}};
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
      return {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kInteger},
              {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR},
              {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR}};
    default:
      decline(CUDNN_STATUS_NOT_SUPPORTED, fmt::format("descriptor type {} is not modelled", int{type}));
  }
}

size_t size_of(Tag tag) {
  switch (tag) {
    case CUDNN_TYPE_CHAR:
    case CUDNN_TYPE_BOOLEAN:
      return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_HANDLE:
      return 8;
    default:
      return 4;  // Floats and enumerations.
  }
}

}  // namespace

const PassAttributes* pass_attributes(cudnnBackendDescriptorType_t type) {
#define NAME(pass, operand) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##operand
#define NAMES(pass, x, w, y)                                                                 \
  {                                                                                          \
    {NAME(pass, x), NAME(pass, w), NAME(pass, y)}, NAME(pass, CONV_DESC), NAME(pass, ALPHA), \
        NAME(pass, BETA)                                                                     \
  }
  static const std::map<cudnnBackendDescriptorType_t, PassAttributes> kPasses = {
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, NAMES(FORWARD, X, W, Y)},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, NAMES(BWD_DATA, DX, W, DY)},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, NAMES(BWD_FILTER, X, DW, DY)}};
#undef NAMES
#undef NAME
  return kPasses.contains(type) ? &kPasses.at(type) : nullptr;
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : type_(type) { schema_of(type); }

void Descriptor::check_settable(Attribute name, Tag tag) const {
  expect(!finalized_, CUDNN_STATUS_BAD_PARAM, "the descriptor has been finalized");
  const Schema schema = schema_of(type_);
  expect(schema.contains(name), CUDNN_STATUS_BAD_PARAM,
         "attribute {} is not one of descriptor type {}, or is not modelled", int{name}, int{type_});
  expect(std::ranges::count(schema, Schema::value_type(name, tag)) == 1,
         CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "attribute {} does not take type {}", int{name}, int{tag});
}

void Descriptor::set(Attribute name, Tag tag, int64_t count, const void* values) {
  check_settable(name, tag);
  values_[name] = {tag, {static_cast<const char*>(values), count * size_of(tag)}};
}

void Descriptor::set(Attribute name, std::vector<Descriptor> children) {
  check_settable(name, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  expect(std::ranges::all_of(children, &Descriptor::finalized), CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
         "attribute {} is given a descriptor that has not been finalized", int{name});
  children_[name] = std::move(children);
}

int64_t Descriptor::get(Attribute name, Tag tag, int64_t capacity, void* values) const {
  const Value& found = value(name);
  expect(tag == found.tag, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "attribute {} is not of type {}", int{name},
         int{tag});
  const size_t bytes = capacity == 0 ? found.bytes.size()
                                     : found.bytes.copy(static_cast<char*>(values), capacity * size_of(tag));
  return static_cast<int64_t>(bytes / size_of(tag));
}

const Descriptor::Value& Descriptor::value(Attribute name) const {
  expect(values_.contains(name), CUDNN_STATUS_BAD_PARAM, "attribute {} is not set", int{name});
  return values_.at(name);
}

const std::vector<Descriptor>& Descriptor::children(Attribute name) const {
  expect(children_.contains(name), CUDNN_STATUS_BAD_PARAM, "attribute {} is not set", int{name});
  return children_.at(name);
}

void Descriptor::seal(std::any meaning) {
  meaning_ = std::move(meaning);
  finalized_ = true;
}

}  // namespace kiln::standin
