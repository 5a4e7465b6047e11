// Talks to the Hugging Face hub, or to whatever HF_ENDPOINT names.
#pragma once

#include <filesystem>

#include "hub/http.h"

namespace kiln::hub {

struct RemoteFile {
  std::string name;
  std::string url;
  std::string commit;
  std::string hash;
};

class Client {
 public:
  Client();

  /// On the repository's main branch.
  RemoteFile describe(const std::string& repository, const std::string& file) const;
  /// Goes on from what `partial` holds, until that has the file's hash. It tries again after a break.
  void download(const RemoteFile& file, const std::filesystem::path& partial) const;

 private:
  /// Follows redirects, up to the first response that `is_enough`. Only the endpoint's own host gets the
  /// token.
  Response ask(Request request, const std::function<bool(const Response&)>& is_enough = {}) const;
  void append_rest(const RemoteFile& file, const std::filesystem::path& partial) const;

  std::string endpoint_;
  std::string token_;
};

}  // namespace kiln::hub
