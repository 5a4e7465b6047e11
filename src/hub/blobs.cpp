#include "hub/blobs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <span>

#include "base/check.h"
#include "base/file.h"

namespace kiln::hub {

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool has_hash(const std::filesystem::path& file, std::string_view hash) {
  if (std::error_code absent; !std::filesystem::is_regular_file(file, absent)) return false;
  std::string bytes = read_file(file);
  const bool is_of_git = hash.size() == 40;
  if (is_of_git) bytes.insert(0, fmt::format("blob {}{}", bytes.size(), '\0'));
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  require(EVP_Digest(bytes.data(), bytes.size(), digest.data(), &length,
                     is_of_git ? EVP_sha1() : EVP_sha256(), nullptr) == 1,
          "OpenSSL cannot hash {}", file.string());
  return hash == fmt::format("{:02x}", fmt::join(std::span(digest).first(length), ""));
}

}  // namespace kiln::hub
