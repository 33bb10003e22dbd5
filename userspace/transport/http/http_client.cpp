#include "transport/http/http_client.hpp"

#include <curl/curl.h>
#include <fmt/format.h>

#include <cstdlib>
#include <memory>

namespace headgate {
namespace {

struct Transfer {
  const HttpFetch& request;
  HttpReply reply;
};

std::size_t keep_reply_bytes(const char* bytes, std::size_t /*one*/, std::size_t count,
                             Transfer* transfer) {
  if (transfer->reply.body.size() + count > transfer->request.max_reply_bytes) return 0;
  transfer->reply.body.append(bytes, count);
  return count;
}

int is_transfer_stopped(const Transfer* transfer, curl_off_t /*to_receive*/,
                        curl_off_t /*received*/, curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  return transfer->request.stop.stop_requested() ? 1 : 0;
}

}  // namespace

HttpReply fetch(const HttpFetch& request) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  if (!handle) throw FetchError("libcurl cannot start");
  const auto set = [&handle](CURLoption option, auto value) {
    if (const CURLcode code = curl_easy_setopt(handle.get(), option, value); code != CURLE_OK)
      throw FetchError(curl_easy_strerror(code));
  };
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
  for (const std::string& header : request.headers)
    headers.reset(curl_slist_append(headers.release(), header.c_str()));

  Transfer transfer{request};
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "headgate");
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT_MS, long{request.timeout / std::chrono::milliseconds(1)});
  set(CURLOPT_WRITEFUNCTION, &keep_reply_bytes);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_XFERINFOFUNCTION, &is_transfer_stopped);
  set(CURLOPT_XFERINFODATA, &transfer);
  if (request.body) {
    set(CURLOPT_POSTFIELDS, request.body->data());
    set(CURLOPT_POSTFIELDSIZE, static_cast<long>(request.body->size()));
  }
  std::string certificates = request.ca_certificates;
  curl_blob blob{certificates.data(), certificates.size(), CURL_BLOB_NOCOPY};
  if (!certificates.empty()) {
    set(CURLOPT_CAINFO_BLOB, &blob);
    set(CURLOPT_CAPATH, nullptr);
  } else if (const char* file = secure_getenv("SSL_CERT_FILE")) {
    set(CURLOPT_CAINFO, file);  // as OpenSSL does for Redis
  }

  const CURLcode code = curl_easy_perform(handle.get());
  if (code == CURLE_WRITE_ERROR)
    throw FetchError(fmt::format("the answer has over {} bytes", request.max_reply_bytes));
  if (code != CURLE_OK) throw FetchError(curl_easy_strerror(code));
  long status = 0;
  curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &status);
  transfer.reply.status = static_cast<int>(status);
  return transfer.reply;
}

}  // namespace headgate
