#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "base/input_error.hpp"
#include "driver.hpp"

namespace headgate::redis {
namespace {

using Tls = WithRedis;

// A server whose certificate is its own authority.
struct TlsServer {
  explicit TlsServer(std::string_view names) : server(configure(names)) {}

  std::string configure(std::string_view names) {
    const std::string path = folder.path();
    const std::string command = fmt::format(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj "
        "/O=test "
        "-addext subjectAltName={1} -keyout {0}/key -out {0}/certificate 2> /dev/null",
        path, names);
    if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
    std::getline(std::ifstream(path + "/certificate"), certificate, '\0');
    return fmt::format(
        "tls-port {1}\ntls-cert-file {0}/certificate\ntls-key-file {0}/key\ntls-auth-clients no",
        path, port);
  }

  [[nodiscard]] Reply ping(const std::string& host, const std::string& authority) const {
    return Driver({.hosts = {{host, port}}, .tls = true, .ca_pem = authority}).call({"PING"});
  }

  test::Scratch folder;
  std::uint16_t port = test::unused_port();
  std::string certificate;
  test::RedisServer server;
};

TEST_F(Tls, AcceptsOnlyTheNamesInTheCertificate) {
  const TlsServer by_name("DNS:localhost");
  EXPECT_EQ(by_name.ping("localhost", by_name.certificate).text, "PONG");
  EXPECT_THAT(by_name.ping("127.0.0.1", by_name.certificate).text,
              testing::HasSubstr("not for the host name 127.0.0.1"));

  const TlsServer by_address("IP:127.0.0.1,DNS:redis.example");
  EXPECT_EQ(by_address.ping("127.0.0.1", by_address.certificate).text, "PONG");
  EXPECT_THAT(by_address.ping("localhost", by_address.certificate).text,
              testing::HasSubstr("not for the host name localhost"));
}

TEST_F(Tls, RefusesAnUnknownAuthority) {
  const TlsServer server("DNS:localhost");
  const TlsServer other("DNS:localhost");
  for (const std::string& authority : {other.certificate, std::string()}) {
    const Reply reply = server.ping("localhost", authority);
    EXPECT_EQ(reply.kind, Reply::Kind::kNotSent);
    EXPECT_THAT(reply.text, testing::HasSubstr("not trusted"));
  }
  EXPECT_THROW((void)server.ping("localhost", "not PEM"), InputError);
}

}  // namespace
}  // namespace headgate::redis
