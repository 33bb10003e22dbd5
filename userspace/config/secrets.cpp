#include "config/secrets.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/data_file.hpp"
#include "base/text.hpp"

namespace headgate::config {
namespace {

constexpr std::string_view kWordEnds = " \t,;\"'[]{}";

void conceal_span(std::string& shown, std::size_t from, std::size_t to) {
  for (std::size_t i = from; i < std::min(to, shown.size()); ++i) shown[i] = '*';
}

// Letters and digits as people put them together: "sliding", "GeoLite2", "ASN", "50Mbit", "v4".
bool is_written_by_hand(std::string_view run) {
  constexpr std::size_t kMaxShortBytes = 4;
  constexpr std::size_t kMaxWordBytes = 15;
  constexpr std::size_t kMaxSuffixDigits = 2;
  constexpr std::string_view kDigits = "0123456789";
  if (run.size() <= kMaxShortBytes || run.size() > kMaxWordBytes)
    return run.size() <= kMaxShortBytes;
  if (run.starts_with("enp") || run.starts_with("ens") || run.starts_with("enx"))
    return true;  // an interface, such as enp0s31f6
  const std::size_t first_letter = run.find_first_not_of(kDigits);
  if (first_letter == std::string_view::npos) return true;
  const std::size_t end = run.find_last_not_of(kDigits) + 1;
  const std::string_view word = run.substr(first_letter, end - first_letter);
  const auto capitals =
      std::ranges::count_if(word, [](unsigned char c) { return std::isupper(c); });
  return word.find_first_of(kDigits) == std::string_view::npos && capitals <= 2 &&
         run.size() - end <= kMaxSuffixDigits;
}

bool has_generated_run(std::string_view word) {
  const auto is_in_run = [](unsigned char c) { return std::isalnum(c) != 0; };
  while (!word.empty()) {
    const std::string_view run(word.begin(), std::ranges::find_if_not(word, is_in_run));
    if (!is_written_by_hand(run)) return true;
    word.remove_prefix(std::min(run.size() + 1, word.size()));
  }
  return false;
}

void conceal_generated_words(std::string_view text, std::string& shown) {
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(kWordEnds, start), text.size());
    const std::string_view word = text.substr(start, end - start);
    if (may_be_secret(word) && !looks_like_path(word) && has_generated_run(word))
      conceal_span(shown, start, word.ends_with(':') ? end - 1 : end);
    start = end + 1;
  }
}

void conceal_url_password(std::string_view text, std::string& shown) {
  const std::size_t scheme = text.find("://");
  if (const std::size_t at = text.rfind('@'); at != std::string_view::npos) {
    const std::size_t key = text.find(": ");
    conceal_span(shown, scheme < at ? scheme + 3 : key < at ? key + 2 : 0, at);
  } else if (scheme != std::string_view::npos) {
    // The host may be missing, or on the next line.
    const std::size_t colon = text.find(':', scheme + 3);
    const std::size_t end = std::min(text.find_first_not_of("0123456789", colon + 1), text.size());
    const bool is_port = end > colon + 1 && end - colon <= 6 &&
                         (end == text.size() ||
                          std::string_view("/,\"'} ").find(text[end]) != std::string_view::npos);
    if (colon != std::string_view::npos && !is_port) conceal_span(shown, colon + 1, text.size());
  }
}

// What follows a name such as password, or token_file if that is no path.
void conceal_named_values(std::string_view text, std::string& shown) {
  constexpr auto kSecretNames = std::to_array<std::string_view>(
      {"password", "passwd", "pass", "passphrase", "pwd", "auth", "authorization", "token",
       "secret", "secrets", "credentials", "_key", "apikey", "keys"});
  const std::string lower = lowercase(text);
  for (const std::string_view marker : {"-----begin", "requirepass ", "bearer "}) {
    if (const std::size_t found = lower.find(marker); found != std::string::npos)
      conceal_span(shown, found + marker.size(), text.size());
  }
  for (std::size_t sign = 0; (sign = lower.find_first_of(":=", sign + 1)) != std::string::npos;) {
    const std::string_view name =
        std::string_view(lower).substr(0, lower.find_last_not_of(" \"'", sign - 1) + 1);
    const auto ends_name = [&](std::string_view end) { return name.ends_with(end); };
    if (std::ranges::any_of(kSecretNames, ends_name))
      return conceal_span(shown, sign + 1, text.size());
    if (!ends_name("file") && !ends_name("key")) continue;
    const std::size_t start = std::min(text.find_first_not_of(" \"'[", sign + 1), text.size());
    const std::string_view value = text.substr(start, text.find_first_of(",]}\"'", start) - start);
    if (may_be_secret(value) && !looks_like_path(trim(value)))
      conceal_span(shown, start, start + value.size());
  }
}

}  // namespace

bool looks_like_path(std::string_view text) {
  constexpr std::size_t kMaxTopFolderBytes = 8;
  if (text.starts_with("./") || text.starts_with("../") || has_file_extension(text)) return true;
  if (!text.starts_with('/')) return false;
  // Base64 can start with a slash too.
  const std::string_view top = text.substr(1, text.find('/', 1) - 1);
  return !top.empty() && top.size() <= kMaxTopFolderBytes &&
         top.find_first_not_of("abcdefghijklmnopqrstuvwxyz") == std::string_view::npos;
}

std::string path_unless_secret(const std::string& path) {
  return looks_like_path(path) ? printable(mask_secret_name(path)) : quote_unless_secret(path);
}

std::string conceal_secrets(std::string_view text) {
  std::string shown(text);
  conceal_url_password(text, shown);
  // No message shows more than this.
  constexpr std::size_t kJudgedBytes = 4096;
  conceal_named_values(text.substr(0, kJudgedBytes), shown);
  conceal_generated_words(text.substr(0, kJudgedBytes), shown);
  conceal_span(shown, kJudgedBytes, text.size());
  return shown;
}

std::string conceal_line(std::string_view line) {
  std::string shown = conceal_secrets(line);
  shown.resize(std::min({line.size(), line.find(" #"), line.starts_with('#') ? 0 : line.size()}));
  // With neither a key nor a dash, it may be the rest of a secret, or a line of another file.
  const std::string_view content = trim(line);
  const bool has_key = content.find(": ") != std::string_view::npos || content.ends_with(':');
  return has_key || content.starts_with("- ") ? shown : mask_secret_words(shown);
}

}  // namespace headgate::config
