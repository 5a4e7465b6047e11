#include "hub/client.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <thread>

#include "base/check.h"
#include "base/console.h"
#include "base/environment.h"
#include "hub/blobs.h"

namespace kiln::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxRedirects = 10;
constexpr int kRangeNotSatisfiable = 416;

uint64_t bytes_in(const fs::path& file) { return fs::exists(file) ? fs::file_size(file) : 0; }

// Gives up after four tries in a row that `progress` shows to have gained nothing.
void with_retries(const std::function<void()>& attempt, const std::function<uint64_t()>& progress) {
  uint64_t furthest = progress();
  for (int failures = 0;; std::this_thread::sleep_for(std::chrono::milliseconds(250 << failures))) {
    try {
      return attempt();
    } catch (const Interrupted& error) {
      failures = progress() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, progress());
      if (failures == 4) throw;
      console::info("Trying again, after: {}", error.what());
    }
  }
}

// The scheme, the host and the port, and a slash.
std::string origin_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2)) + '/';
}

}  // namespace

Client::Client()
    : endpoint_(environment_variable({"HF_ENDPOINT"})), token_(environment_variable({"HF_TOKEN"})) {
  if (endpoint_.empty()) endpoint_ = "https://huggingface.co";
  require(endpoint_.starts_with("https://") || endpoint_.starts_with("http://"),
          "HF_ENDPOINT must start with https:// or http://");
  endpoint_.erase(endpoint_.find_last_not_of('/') + 1);
  std::erase_if(token_, [](unsigned char c) { return c <= ' '; });
}

Response Client::ask(Request request, const std::function<bool(const Response&)>& is_enough) const {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    request.token = request.url.starts_with(origin_of(endpoint_)) ? token_ : "";
    Response response = send(request);
    const long status = response.status;
    if (status == 429 || status >= 500)
      throw Interrupted(fmt::format("the server answered with the status {}", status));
    require(status < 400 || status == kRangeNotSatisfiable,
            "the server answered with the status {}, so there are no such weights, or they need {} HF_TOKEN",
            status, token_.empty() ? "an" : "another");
    if (response.redirect.empty() || (is_enough && is_enough(response))) return response;
    request.url = response.redirect;
  }
  fail("the server redirects without end");
}

RemoteFile Client::describe(const std::string& repository, const std::string& file) const {
  RemoteFile found{file, fmt::format("{}/{}/resolve/main/{}", endpoint_, repository, file)};
  // A large file lies with another host, which knows neither the commit nor the hash.
  const auto learn_from = [&](const Response& response) {
    if (found.commit.empty()) found.commit = response.header("x-repo-commit");
    found.hash = response.header("x-linked-etag");
    if (found.hash.empty() && response.succeeded()) found.hash = response.header("etag");
    return !found.hash.empty();
  };
  with_retries([&] { learn_from(ask({found.url}, learn_from)); }, [] { return 0; });
  if (found.hash.starts_with("W/")) found.hash.erase(0, 2);
  std::erase(found.hash, '"');
  require(is_hash(found.commit) && is_hash(found.hash),
          "the server gives no commit and hash for {}, as a hub does; check HF_ENDPOINT", file);
  return found;
}

void Client::append_rest(const RemoteFile& file, const fs::path& partial) const {
  std::ofstream out;
  uint64_t done = bytes_in(partial);
  uint64_t total = 0;
  console::Progress progress;
  const auto take = [&](const Response& response, std::string_view bytes) {
    if (!out.is_open()) {
      if (response.status == 200) done = 0;
      total = done + std::strtoull(response.header("content-length").c_str(), nullptr, 10);
      out.open(partial, std::ios::binary | (done > 0 ? std::ios::app : std::ios::trunc));
      if (total > 1'000'000)
        console::info("Downloading {}, {}", file.name, console::format_bytes(static_cast<double>(total)));
    }
    require(out.write(bytes.data(), std::ssize(bytes)).flush().good(), "cannot write {}: {}",
            partial.string(), std::strerror(errno));
    done += bytes.size();
    progress.show(fmt::format("{} {}", file.name,
                              console::format_share(static_cast<double>(done), static_cast<double>(total))));
  };
  ask({.url = file.url, .from = done, .take = take});
}

void Client::download(const RemoteFile& file, const fs::path& partial) const {
  // What is wrong the first time may be what an earlier download left.
  for (int tries = 0; tries < 2; ++tries) {
    with_retries([&] { append_rest(file, partial); }, [&] { return bytes_in(partial); });
    if (has_hash(partial, file.hash)) return;
    fs::remove(partial);
  }
  fail("{} does not have the hash that the server gives for it", file.name);
}

}  // namespace kiln::hub
