#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/shape.h"

namespace kiln::io {

struct StoredTensor {
  Shape shape;
  std::vector<float> values;
};

/// The content of a safetensors file. Floating tensors are read as fp32; the others, such as PyTorch's
/// num_batches_tracked, are passed over.
struct TensorFile {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Throws an Error that starts with `name` if the bytes are cut short, inconsistent or fail kiln's checksum.
TensorFile parse_safetensors(std::string_view bytes, const std::string& name);
TensorFile read_safetensors(const std::filesystem::path& path);

/// Atomically, and with a checksum in the metadata.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

}  // namespace kiln::io
