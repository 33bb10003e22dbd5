#include "transport/stream/byte_stream.hpp"

#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <list>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <boost/asio/connect.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>

#include "base/input_error.hpp"
#include "transport/stream/peer_addresses.hpp"

namespace headgate {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using AnyProtocol = asio::generic::stream_protocol;

// It leaves room for one lost SYN. Name resolution has the system's own time limits.
constexpr auto kOpenTimeout = std::chrono::seconds(2);

std::optional<asio::ip::address> numeric_address(const std::string& host) {
  error_code error;
  auto address = asio::ip::make_address(host, error);
  if (error) return std::nullopt;
  return address;
}

}  // namespace

class TlsSettings {
 public:
  explicit TlsSettings(const RedisPolicy& policy) : configured_(policy.hosts) {
    SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
    context.set_verify_mode(asio::ssl::verify_peer);
    error_code error;
    if (policy.ca_pem.empty())
      std::ignore = context.set_default_verify_paths(error);
    else
      std::ignore = context.add_certificate_authority(asio::buffer(policy.ca_pem), error);
    if (error)
      throw InputError("cannot read the certificate authorities for Redis: " + error.message(),
                       "give a file of certificates in PEM form");
    if (policy.certificate_pem.empty()) return;
    std::ignore = context.use_certificate_chain(asio::buffer(policy.certificate_pem), error);
    if (!error)
      std::ignore =
          context.use_private_key(asio::buffer(policy.key_pem), asio::ssl::context::pem, error);
    if (error) throw InputError("cannot use the client certificate for Redis: " + error.message());
  }

  // Sentinel and Cluster usually announce bare addresses, which certificates seldom list. Such a
  // server may instead prove one of the configured names.
  [[nodiscard]] std::vector<std::string> names_for(const HostPort& server) const {
    std::vector<std::string> names{server.host};
    if (numeric_address(server.host))
      for (const HostPort& configured : configured_)
        if (!numeric_address(configured.host)) names.push_back(configured.host);
    return names;
  }

  asio::ssl::context context{asio::ssl::context::tls_client};

 private:
  std::vector<HostPort> configured_;
};

std::shared_ptr<TlsSettings> make_tls_settings(const RedisPolicy& policy) {
  return policy.tls ? std::make_shared<TlsSettings>(policy) : nullptr;
}

// Pending operations keep it alive beyond its ByteStream.
class ByteStream::Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(asio::io_context& context, HostPort server, std::shared_ptr<TlsSettings> tls,
         Events events)
      : context_(context),
        server_(std::move(server)),
        tls_settings_(std::move(tls)),
        events_(std::move(events)) {}

  void open(unsigned attempt) {
    if (server_.is_unix_socket()) {
      connect({asio::local::stream_protocol::endpoint(server_.host)});
      return;
    }
    if (const auto address = numeric_address(server_.host)) {
      connect_over_tcp({{*address, server_.port}});
      return;
    }
    // Asio resolves on a thread of its own, which it starts here.
    resolver_.async_resolve(
        server_.host, std::to_string(server_.port), tcp::resolver::numeric_service,
        [self = shared_from_this(), attempt](error_code error, const auto& results) {
          if (!self->proceed(error, "cannot resolve the name: ")) return;
          std::vector<tcp::endpoint> endpoints(results.begin(), results.end());
          if (!endpoints.empty())
            std::ranges::rotate(endpoints, endpoints.begin() + attempt % endpoints.size());
          self->connect_over_tcp(endpoints);
        });
  }

  void send(std::string_view bytes) {
    queued_.append(bytes);
    if (!std::exchange(write_due_, true))
      asio::post(context_, [self = shared_from_this()] { self->write(); });
  }

  [[nodiscard]] std::size_t unsent_bytes() const { return queued_.size() + writing_.size(); }

  void close() {
    closed_ = true;
    error_code ignored;
    // A reset discards what the kernel has not delivered. After a partition it would otherwise
    // arrive, and run, long after its callers were told that the outcome is unknown.
    std::ignore = socket_.set_option(asio::socket_base::linger(true, 0), ignored);
    std::ignore = socket_.close(ignored);
    resolver_.cancel();
    open_timer_.cancel();
  }

 private:
  void fail(const std::string& why) {
    close();
    events_.closed(why);
  }

  bool proceed(error_code error, const char* what) {
    if (!closed_ && error) fail(what + error.message());
    return !closed_;
  }

  void connect_over_tcp(const std::vector<tcp::endpoint>& endpoints) {
    for (const tcp::endpoint& endpoint : endpoints) {
      const auto ip = endpoint.address();
      peers_.emplace_back(ip.is_v4() ? Address::from_ipv4(ip.to_v4().to_uint())
                                     : Address::from_bytes(ip.to_v6().to_bytes()));
    }
    connect(std::vector<AnyProtocol::endpoint>(endpoints.begin(), endpoints.end()));
  }

  void connect(const std::vector<AnyProtocol::endpoint>& endpoints) {
    open_timer_.expires_after(kOpenTimeout);
    open_timer_.async_wait([self = shared_from_this()](error_code error) {
      if (!error && !self->closed_) self->fail("cannot connect: timed out");
    });
    asio::async_connect(
        socket_, endpoints,
        [self = shared_from_this()](error_code error, const AnyProtocol::endpoint&) {
          if (!self->proceed(error, "cannot connect: ")) return;
          std::ignore = self->socket_.set_option(tcp::no_delay(true), error);
          if (self->tls_settings_)
            self->shake_hands();
          else
            self->begin();
        });
  }

  void shake_hands() {
    tls_.emplace(socket_, tls_settings_->context);
    const std::vector<std::string> names = tls_settings_->names_for(server_);
    const auto name = std::ranges::find_if_not(
        names, [](const std::string& host) { return numeric_address(host).has_value(); });
    if (name != names.end()) SSL_set_tlsext_host_name(tls_->native_handle(), name->c_str());
    tls_->async_handshake(asio::ssl::stream_base::client,
                          [self = shared_from_this(), names](error_code error) {
                            if (!self->closed_) self->verify(error, names);
                          });
  }

  void verify(error_code error, const std::vector<std::string>& names) {
    const long verdict = SSL_get_verify_result(tls_->native_handle());
    if (verdict != X509_V_OK) {
      fail(std::string("its certificate is not trusted: ") +
           X509_verify_cert_error_string(verdict));
      return;
    }
    if (!proceed(error, "the TLS handshake failed: ")) return;
    X509* certificate = SSL_get0_peer_certificate(tls_->native_handle());
    const auto is_named = [&](const std::string& name) {
      if (numeric_address(name)) return X509_check_ip_asc(certificate, name.c_str(), 0) == 1;
      return X509_check_host(certificate, name.data(), name.size(),
                             X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1;
    };
    if (certificate != nullptr && std::ranges::any_of(names, is_named))
      begin();
    else
      fail("its certificate is not for the host name " + server_.host);
  }

  void begin() {
    open_timer_.cancel();
    read();
    events_.opened();
  }

  void read() {
    auto received = [self = shared_from_this()](error_code error, std::size_t size) {
      if (self->proceed(error, "the connection broke: ")) self->deliver(size);
    };
    if (tls_)
      tls_->async_read_some(asio::buffer(incoming_), std::move(received));
    else
      socket_.async_read_some(asio::buffer(incoming_), std::move(received));
  }

  void deliver(std::size_t size) {
    const std::string fault = events_.received({incoming_.data(), size});
    if (closed_) return;
    if (fault.empty())
      read();
    else
      fail(fault);
  }

  void write() {
    writing_.clear();
    write_due_ = !queued_.empty() && !closed_;
    if (!write_due_) return;
    writing_.swap(queued_);
    auto written = [self = shared_from_this()](error_code error, std::size_t /*size*/) {
      if (self->proceed(error, "the connection broke: ")) self->write();
    };
    if (tls_)
      asio::async_write(*tls_, asio::buffer(writing_), std::move(written));
    else
      asio::async_write(socket_, asio::buffer(writing_), std::move(written));
  }

  asio::io_context& context_;
  HostPort server_;
  std::shared_ptr<TlsSettings> tls_settings_;
  Events events_;
  std::list<PeerInUse> peers_;
  tcp::resolver resolver_{context_};
  AnyProtocol::socket socket_{context_};
  asio::steady_timer open_timer_{context_};
  std::optional<asio::ssl::stream<AnyProtocol::socket&>> tls_;
  bool closed_ = false;

  std::array<char, 32768> incoming_{};
  std::string queued_;
  std::string writing_;
  bool write_due_ = false;  // one is posted or under way
};

ByteStream::ByteStream(EventLoop& loop, const HostPort& server, std::shared_ptr<TlsSettings> tls,
                       unsigned attempt, Events events)
    : stream_(std::make_shared<Stream>(loop.context(), server, std::move(tls), std::move(events))) {
  stream_->open(attempt);
}

// NOLINTNEXTLINE(bugprone-exception-escape): Asio's timers report no error on cancelling
ByteStream::~ByteStream() { stream_->close(); }

void ByteStream::send(std::string_view bytes) { stream_->send(bytes); }

std::size_t ByteStream::unsent_bytes() const { return stream_->unsent_bytes(); }

}  // namespace headgate
