// One HTTP request, through libcurl. It follows no redirect, so that the caller decides who sees a token.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "kiln/error.h"

namespace kiln::hub {

/// The server could not be reached, or the transfer broke off. Another try may work.
struct Interrupted : Error {
  using Error::Error;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers = {};  ///< By their names in lower case.
  std::string redirect = {};                        ///< In full, if there is one.

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
  bool succeeded() const { return status == 200 || status == 206; }
};

struct Request {
  std::string url;
  std::string token = {};
  uint64_t from = 0;  ///< The first byte that is wanted. A server may send all, with the status 200.
  /// Gets the body of a response that has succeeded, piece by piece. Without it, the request is for the
  /// headers alone.
  std::function<void(const Response&, std::string_view)> take = {};
};

/// It honours the variables for proxies and certificates.
Response send(const Request& request);

}  // namespace kiln::hub
