#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/varint.hpp"
#include "model/account_store.hpp"

// The integers and texts that stored records are made of.
namespace headgate {

// Stored bytes that no release wrote.
class DamagedRecord : public std::runtime_error {
 public:
  DamagedRecord() : std::runtime_error("a stored key, tenant, ban or promotion is damaged") {}
};

class FieldWriter {
 public:
  explicit FieldWriter(std::string& out) : out_(out) {}

  FieldWriter& number(std::uint64_t value) {
    append_varint(out_, value);
    return *this;
  }
  FieldWriter& time(Instant instant) { return number(instant.time_since_epoch().count()); }
  FieldWriter& text(std::string_view text) {
    number(text.size()).out_ += text;
    return *this;
  }
  template <std::size_t kBytes>
  FieldWriter& raw(const std::array<std::uint8_t, kBytes>& bytes) {
    out_.append(reinterpret_cast<const char*>(bytes.data()), kBytes);
    return *this;
  }

 private:
  std::string& out_;
};

class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  std::int64_t number() {
    if (const auto value = take_varint(rest_)) return static_cast<std::int64_t>(*value);
    throw DamagedRecord();
  }
  std::int64_t number_up_to(std::uint64_t most) {
    const std::int64_t value = number();
    if (static_cast<std::uint64_t>(value) > most) throw DamagedRecord();
    return value;
  }
  Instant time() { return Instant(Micros(number())); }
  std::string_view bytes() { return take(number()); }
  std::string_view text() { return take(number_up_to(kMaxRecordTextBytes)); }
  template <std::size_t kBytes>
  std::array<std::uint8_t, kBytes> raw() {
    std::array<std::uint8_t, kBytes> bytes;
    take(kBytes).copy(reinterpret_cast<char*>(bytes.data()), kBytes);
    return bytes;
  }
  Prefix prefix() {
    const Address base = Address::from_bytes(raw<16>());
    const int length = raw<1>().front();
    if (length > 128) throw DamagedRecord();
    return Prefix::containing(base, length);
  }
  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw DamagedRecord();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace headgate
