#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <memory>

#include "base/check.h"
#include "base/environment.h"

namespace kiln::hub {
namespace {

struct Transfer {
  const Request& request;
  CURL* handle;
  Response response = {};
  std::exception_ptr failure = {};
};

size_t take_header(char* bytes, size_t /*one*/, size_t count, Transfer* transfer) {
  const std::string_view line(bytes, count);
  Response& response = transfer->response;
  if (line.starts_with("HTTP/")) response.headers.clear();  // Those so far were a proxy's.
  const size_t colon = line.find(':');
  const size_t first = line.find_first_not_of(" \t\r\n", colon + 1);
  if (colon == std::string_view::npos || first == std::string_view::npos) return count;
  std::string name(line.substr(0, colon));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  response.headers[name] = line.substr(first, line.find_last_not_of(" \t\r\n") + 1 - first);
  return count;
}

size_t take_body(char* bytes, size_t /*one*/, size_t count, Transfer* transfer) {
  curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &transfer->response.status);
  try {
    if (transfer->response.succeeded()) transfer->request.take(transfer->response, {bytes, count});
    return count;
  } catch (...) {
    transfer->failure = std::current_exception();
    return 0;
  }
}

// libcurl reads the other proxy variables itself, but none of these.
void follow_environment(CURL* handle, const std::string& url) {
  const auto set = [&](CURLoption option, std::initializer_list<const char*> variables) {
    if (const std::string value = environment_variable(variables); !value.empty())
      curl_easy_setopt(handle, option, value.c_str());
  };
  for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO})
    set(option, {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"});
  set(CURLOPT_CAPATH, {"SSL_CERT_DIR"});
  if (url.starts_with("http:")) set(CURLOPT_PROXY, {"http_proxy", "HTTP_PROXY"});
  const long patience = std::strtol(environment_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 15L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, patience > 0 ? patience : 30L);
}

}  // namespace

Response send(const Request& request) {
  require(request.url.starts_with("https://") || request.url.starts_with("http://"),
          "'{}' is not an address of the web", request.url);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* handle = owner.get();
  require(handle != nullptr, "libcurl failed to start");
  Transfer transfer{request, handle};
  std::array<char, CURL_ERROR_SIZE> reason{};
  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "kiln");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_NOBODY, request.take ? 0L : 1L);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  if (request.from > 0) curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", request.from).c_str());
  if (!request.token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  follow_environment(handle, request.url);

  const CURLcode code = curl_easy_perform(handle);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  require(code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE,
          "{}; SSL_CERT_FILE names the certificates to trust", reason.data());
  if (code != CURLE_OK) throw Interrupted(reason[0] != '\0' ? reason.data() : curl_easy_strerror(code));
  const char* redirect = nullptr;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  return std::move(transfer.response);
}

}  // namespace kiln::hub
