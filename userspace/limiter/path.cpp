#include "limiter/path.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "base/percent_encoding.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

constexpr std::string_view kAnySlash = "/\\";

// A client has to escape these, so their escapes are no second spelling.
std::string with_text_decoded(std::string_view path) {
  return percent_decoded_if(path, [](unsigned char byte) { return byte == ' ' || byte >= 0x80; });
}

// Decoding at the end of the output undoes any depth of escaping in one pass.
void append_fully_decoded(std::string_view text, std::string& out) {
  const std::size_t start = out.size();
  for (const char c : text) {
    out += c;
    while (out.size() >= start + 3) {
      const auto byte = escape_at_start(std::string_view(out).substr(out.size() - 3));
      if (!byte) break;
      out.replace(out.size() - 3, 3, 1, static_cast<char>(*byte));
    }
  }
}

// Empty segments too: "/a/" has "a" and "".
template <typename Visitor>
void for_each_segment(std::string_view path, const Visitor& visit) {
  if (path.starts_with('/')) path.remove_prefix(1);
  for (std::size_t slash = 0; slash != std::string_view::npos; path.remove_prefix(slash + 1)) {
    slash = path.find('/');
    visit(path.substr(0, slash));
  }
}

std::string from_first_of(std::string_view text, std::string_view separators) {
  const std::size_t at = text.find_first_of(separators);
  return at == std::string_view::npos ? "/" : std::string(text.substr(at));
}

// RFC 3986, as Go's url.Parse and Python's urlsplit have it: "//host/path".
std::string without_host(std::string_view path) {
  return path.starts_with("//") ? from_first_of(path.substr(2), "/") : std::string(path);
}

// The WHATWG URL standard, as in Node: any run of slashes and backslashes starts a host.
std::string without_whatwg_host(std::string_view path) {
  const std::size_t host = std::min(path.find_first_not_of(kAnySlash), path.size());
  return host < 2 ? std::string(path) : from_first_of(path.substr(host), kAnySlash);
}

// A server that decodes first, or that is given what another has decoded, ends the path at a
// delimiter. Fastify ends it at a semicolon.
template <char kDelimiter>
std::string cut_at(std::string_view path) {
  return std::string(path.substr(0, path.find(kDelimiter)));
}

// Servlet containers.
std::string without_parameters(std::string_view path) {
  std::string out;
  for_each_segment(path, [&](std::string_view segment) {
    out.append("/").append(segment.substr(0, segment.find(';')));
  });
  return out;
}

// WHATWG, and servers on Windows.
std::string with_backslashes_as_slashes(std::string_view path) {
  std::string out(path);
  std::ranges::replace(out, '\\', '/');
  return out;
}

// WHATWG and Python's urlsplit.
std::string without_white_space(std::string_view path) {
  while (!path.empty() && static_cast<unsigned char>(path.back()) <= ' ') path.remove_suffix(1);
  std::string out(path);
  std::erase_if(out, [](char c) { return c == '\t' || c == '\n' || c == '\r'; });
  return out;
}

// nginx and Go do this before they follow dots, and WHATWG does not: "/a//../b" is "/b" or "/a/b".
std::string with_slashes_merged(std::string_view path) {
  std::string out(path);
  out.erase(std::ranges::unique(out, [](char a, char b) { return a == '/' && b == '/'; }).begin(),
            out.end());
  return out;
}

// RFC 3986, 5.2.4. To WHATWG, "%2e" is a dot as well.
template <bool kEscapedDots>
std::string with_dots_followed(std::string_view path) {
  std::string out;
  bool ends_in_dots = false;
  for_each_segment(path, [&](std::string_view segment) {
    std::string decoded;
    if (kEscapedDots && segment.size() <= 6) decoded = percent_decoded(segment);
    const bool goes_up = segment == ".." || decoded == "..";
    ends_in_dots = goes_up || segment == "." || decoded == ".";
    if (goes_up && !out.empty()) out.resize(out.rfind('/'));
    if (!ends_in_dots) out.append("/").append(segment);
  });
  return ends_in_dots ? out + "/" : out;
}

constexpr auto kRewrites = std::to_array<std::string (*)(std::string_view)>(
    {without_host, without_whatwg_host, cut_at<'?'>, cut_at<'#'>, cut_at<'\0'>, cut_at<';'>,
     without_parameters, with_backslashes_as_slashes, without_white_space, with_slashes_merged,
     with_dots_followed<false>, with_dots_followed<true>, percent_decoded});

// No rewrite changes it.
bool is_plain_path(std::string_view path) {
  char previous = '\0';
  for (const char c : path) {
    if (c == '%' || c == '\\' || c == ';' || c == '#' || static_cast<unsigned char>(c) <= ' ' ||
        (previous == '/' && (c == '.' || c == '/')))
      return false;
    previous = c;
  }
  return path.starts_with('/');
}

}  // namespace

bool PathReadings::read(std::string_view target) {
  count_ = total_bytes_ = 0;
  target = target.substr(0, target.find('?'));
  if (is_plain_path(target)) return add(target);

  const std::string path = with_text_decoded(target);
  const std::size_t colon = path.find_first_of(":/");
  if (colon != std::string::npos && path[colon] == ':') {
    const std::string_view after_scheme = std::string_view(path).substr(colon + 1);
    if (!add(without_host(after_scheme)) ||
        !add(without_whatwg_host(std::string("//").append(after_scheme))))
      return false;
    if (!after_scheme.starts_with("//") && !add(path)) return false;
  } else if (!add(path)) {
    return false;
  }
  // Breadth first, so the list grows while it is walked.
  for (std::size_t next = 0; next < count_; ++next) {
    for (const auto rewrite : kRewrites) {
      if (!add(rewrite(readings_[next].exact))) return false;
    }
  }
  return true;
}

bool PathReadings::add(std::string_view path) {
  if (std::ranges::count(all(), path, &Reading::exact) != 0) return true;
  total_bytes_ += path.size();
  if (count_ == kMaxReadings || total_bytes_ > kMaxTotalBytes) return false;
  if (count_ == readings_.size()) readings_.emplace_back();
  Reading& reading = readings_[count_++];
  reading.exact = path;
  normalise_path(path, reading.normal);
  return true;
}

void normalise_path(std::string_view path, std::string& out) {
  out.clear();
  const bool has_escapes = path.find('%') != std::string_view::npos;
  for_each_segment(path, [&](std::string_view segment) {
    if (segment.empty()) return;
    out += '/';
    if (!has_escapes) {
      out += segment;
      return;
    }
    const auto start = static_cast<std::ptrdiff_t>(out.size());
    append_fully_decoded(segment, out);
    std::replace(out.begin() + start, out.end(), '/', '\\');
  });
  if (std::ranges::any_of(out, [](char c) { return c >= 'A' && c <= 'Z'; })) out = lowercase(out);
}

PathPattern::PathPattern(std::string_view written) : takes_the_rest_(written.ends_with('*')) {
  // As in Express and Next.js, "/:rest*" is any number of segments, like "/*".
  const std::string_view last = written.substr(std::min(written.rfind('/'), written.size()));
  const bool ends_in_prefix = takes_the_rest_ && last != "/*" && !last.starts_with("/:");
  if (takes_the_rest_) written.remove_suffix(ends_in_prefix ? 1 : last.size());
  if (written.empty()) return;
  std::string normal;
  for_each_segment(written, [&](std::string_view text) {
    const bool is_variable = text.starts_with(':');
    const bool is_prefix = ends_in_prefix && text.end() == written.end();
    written_.push_back({with_text_decoded(text), is_variable, is_prefix});
    decoded_.push_back({percent_decoded(text), is_variable, is_prefix});
    normalise_path(text, normal);
    if (!normal.empty()) normal_.push_back({normal.substr(1), is_variable, is_prefix});
  });
}

bool PathPattern::matches(const std::vector<Segment>& segments, std::string_view path) const {
  for (const Segment& segment : segments) {
    if (!path.starts_with('/')) return false;
    path.remove_prefix(1);
    if (segment.is_variable) {
      if (path.empty() || path.front() == '/') return false;
      path.remove_prefix(std::min(path.find('/'), path.size()));
      continue;
    }
    if (!path.starts_with(segment.text)) return false;
    if (segment.is_prefix) return true;
    path.remove_prefix(segment.text.size());
  }
  return path.empty() || (takes_the_rest_ && path.front() == '/');
}

bool PathPattern::may_match(const PathReadings::Reading& reading) const {
  return matches(normal_, reading.normal);
}

bool PathPattern::must_match(const PathReadings::Reading& reading) const {
  return matches(written_, reading.exact) || matches(decoded_, reading.exact);
}

}  // namespace headgate
