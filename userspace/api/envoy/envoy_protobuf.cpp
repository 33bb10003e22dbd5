#include "api/envoy/envoy_protobuf.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "api/envoy/envoy_messages.hpp"
#include "model/decision.hpp"

namespace headgate {
namespace {

using protozero::pbf_reader;
using protozero::pbf_writer;

// A field of another type than expected is skipped, as an unknown one is.
constexpr std::uint32_t bytes_field(std::uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}
constexpr std::uint32_t varint_field(std::uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}

std::string_view read_text(pbf_reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

// protozero's own get_bool() reads a byte before it checks that there is one.
bool read_flag(pbf_reader& reader) { return reader.get_uint64() != 0; }

void read_entry(pbf_reader reader, EnvoyEntry& entry) {
  while (reader.next()) {
    if (reader.tag_and_type() == bytes_field(1)) {
      entry.key = read_text(reader);
    } else if (reader.tag_and_type() == bytes_field(2)) {
      entry.value = read_text(reader);
    } else {
      reader.skip();
    }
  }
}

EnvoyRate read_override(pbf_reader reader, EnvoyRate rate) {
  while (reader.next()) {
    if (reader.tag_and_type() == varint_field(1)) {
      rate.requests_per_unit = reader.get_uint32();
    } else if (reader.tag_and_type() == varint_field(2)) {
      rate.unit = envoy_unit_of_number(reader.get_uint64());
    } else {
      reader.skip();
    }
  }
  return rate;
}

std::uint64_t read_wrapped_number(pbf_reader reader, std::uint64_t number) {
  while (reader.next(1, protozero::pbf_wire_type::varint)) number = reader.get_uint64();
  return number;
}

void read_descriptor(pbf_reader reader, EnvoyDescriptor& descriptor) {
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes_field(1):
        read_entry(reader.get_message(), add_entry(descriptor));
        break;
      case bytes_field(2):
        descriptor.limit =
            read_override(reader.get_message(), descriptor.limit.value_or(EnvoyRate()));
        break;
      case bytes_field(3):
        descriptor.hits_addend =
            read_wrapped_number(reader.get_message(), descriptor.hits_addend.value_or(0));
        break;
      case varint_field(4):
        descriptor.negative_hits = read_flag(reader);
        break;
      default:
        reader.skip();
    }
  }
}

std::int32_t code_of(bool over_limit) { return over_limit ? 2 : 1; }

void write_status(pbf_writer writer, const EnvoyStatus& status) {
  writer.add_enum(1, code_of(status.over_limit));
  if (status.limit) {
    pbf_writer limit(writer, 2);
    limit.add_uint32(1, status.limit->requests_per_unit);
    limit.add_enum(2, static_cast<std::int32_t>(status.limit->unit));
    if (!status.limit_name.empty())
      limit.add_string(3, status.limit_name.data(), status.limit_name.size());
  }
  if (status.remaining != 0) writer.add_uint32(3, status.remaining);
  if (status.limit) pbf_writer(writer, 4).add_int64(1, status.reset_seconds);
}

// These two are google.protobuf's Struct and Value. A nested writer would drop an empty one.
std::string encode_value(const json::value& value);

std::string encode_struct(const json::object& object) {
  std::string message;
  pbf_writer writer(message);
  for (const auto& member : object) {
    pbf_writer field(writer, 1);
    field.add_string(1, member.key().data(), member.key().size());
    field.add_message(2, encode_value(member.value()));
  }
  return message;
}

std::string encode_value(const json::value& value) {
  std::string message;
  pbf_writer writer(message);
  if (value.is_null()) {
    writer.add_enum(1, 0);
  } else if (value.is_number()) {
    writer.add_double(2, value.to_number<double>());
  } else if (const json::string* text = value.if_string()) {
    writer.add_string(3, text->data(), text->size());
  } else if (value.is_bool()) {
    writer.add_bool(4, value.get_bool());
  } else if (value.is_object()) {
    writer.add_message(5, encode_struct(value.get_object()));
  } else {
    std::string list;
    for (const json::value& item : value.get_array())
      pbf_writer(list).add_message(1, encode_value(item));
    writer.add_message(6, list);
  }
  return message;
}

}  // namespace

void decode_envoy_request(std::string_view message, EnvoyRequest& request) {
  request.domain = {};
  request.descriptors.clear();
  request.hits_addend = 0;
  try {
    for (pbf_reader reader(message.data(), message.size()); reader.next();) {
      switch (reader.tag_and_type()) {
        case bytes_field(1):
          request.domain = read_text(reader);
          break;
        case bytes_field(2):
          read_descriptor(reader.get_message(), add_descriptor(request));
          break;
        case varint_field(3):
          request.hits_addend = reader.get_uint32();
          break;
        default:
          reader.skip();
      }
    }
  } catch (const protozero::exception&) {
    throw RequestError("", "the message is not a RateLimitRequest");
  }
}

void encode_envoy_response(const EnvoyRequest& request, const EnvoyResponse& response,
                           std::string& message) {
  message.clear();
  pbf_writer writer(message);
  writer.add_enum(1, code_of(response.over_limit));
  for (const EnvoyStatus& status : response.statuses) write_status(pbf_writer(writer, 2), status);
  for (const auto& [name, value] : headers_of(response)) {
    pbf_writer header(writer, 3);
    header.add_string(1, name);
    header.add_string(2, value.data(), value.size());
  }
  if (!response.body.empty()) writer.add_bytes(5, response.body);
  if (response.metadata)
    writer.add_message(6, encode_struct(dynamic_metadata(request, *response.metadata)));
}

std::string_view decode_health_request(std::string_view message) {
  std::string_view service;
  try {
    pbf_reader reader(message.data(), message.size());
    while (reader.next(1, protozero::pbf_wire_type::length_delimited)) service = read_text(reader);
  } catch (const protozero::exception&) {
    throw RequestError("", "the message is not a HealthCheckRequest");
  }
  return service;
}

std::string encode_health_response(ServingStatus status) {
  std::string message;
  pbf_writer(message).add_enum(1, static_cast<std::int32_t>(status));
  return message;
}

}  // namespace headgate
