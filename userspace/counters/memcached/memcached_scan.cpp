#include "counters/memcached/memcached_scan.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "counters/memcached/item.hpp"
#include "counters/packing.hpp"
#include "transport/memcached/client.hpp"

namespace headgate::memcached {
namespace {

constexpr std::size_t kPagesPerCall = 32;
constexpr std::size_t kItemsPerCall = 512;

struct IndexPage {
  std::string key;
  Reply stored;
  std::size_t listed = 0;  // with repeats
  std::string live;        // the entries that it should have
  std::size_t live_count = 0;
  bool lacks_any = false;
};

struct Candidate {
  std::string subject;
  IndexPage* page = nullptr;
  bool is_listed = false;
};

StoredSubject quota_records_of(const Item& item) {
  StoredSubject records;
  for (const Record& record : item.records) {
    records.push_back({record.id, record.is_quota ? record.counter : Counter()});
    records.push_back({history_id(record.id), record.history});
  }
  return records;
}

// A page of another shape is not ours, and what cannot be read of it counts as one ended name.
std::vector<std::string_view> names_on(std::string_view page) {
  std::vector<std::string_view> names;
  try {
    while (!page.empty()) names.push_back(unpack_string(page));
  } catch (const MalformedBytes&) {
    names.emplace_back();
  }
  return names;
}

class ServerScan {
 public:
  ServerScan(SharedState& shared, std::size_t server, const SubjectScan& scan)
      : shared_(shared),
        server_(server),
        scan_(scan),
        client_(loop_, shared.fallback.policy.memcached[server], [](Instant) {}) {
    shared.fallback.known.for_each_page(kItemsPerCall, [this](const auto& subjects) {
      for (const std::string& subject : subjects)
        if (is_here(subject)) known_[Keys::index_page_of(subject)].push_back(subject);
    });
  }

  bool run() {
    for (std::size_t first = 0; first < Keys::kIndexPages; first += kPagesPerCall) {
      std::vector<IndexPage> pages = read_pages(first);
      const std::vector<Candidate> candidates = candidates_on(pages, first);
      std::span<const Candidate> rest = candidates;
      do {
        if (!scan_.goes_on()) return false;
        const std::size_t count = std::min(rest.size(), kItemsPerCall);
        read_items(rest.first(count));
        rest = rest.subspan(count);
      } while (!rest.empty());
      mend(pages);
    }
    return true;
  }

 private:
  // A name may be left over from another list of servers.
  [[nodiscard]] bool is_here(std::string_view subject) const {
    return shared_.servers.server_of(shared_.keys.subject(subject)) == server_;
  }

  std::vector<Reply> await_replies(Commands commands) {
    if (commands.size() == 0) return {};
    Response response;
    client_.send(std::move(commands), deadline_in(scan_.timeout), [&](Response answer) {
      response = std::move(answer);
      loop_.stop();
    });
    loop_.run();
    if (response.replies.empty()) throw std::runtime_error(response.failure);
    return std::move(response.replies);
  }

  // A server that is short of memory may refuse a read, which is not the same as a miss.
  std::vector<Reply> read(Commands commands) {
    std::vector<Reply> replies = await_replies(std::move(commands));
    const auto error = std::ranges::find(replies, Reply::Kind::kServerError, &Reply::kind);
    if (error != replies.end()) throw std::runtime_error(client_.described(error->text));
    return replies;
  }

  std::vector<IndexPage> read_pages(std::size_t first) {
    std::vector<IndexPage> pages(kPagesPerCall);
    Commands commands;
    for (IndexPage& page : pages) commands.get(page.key = shared_.keys.index_page(first++));
    std::vector<Reply> replies = read(std::move(commands));
    for (std::size_t index = 0; index < pages.size(); ++index)
      pages[index].stored = std::move(replies[index]);
    return pages;
  }

  std::vector<Candidate> candidates_on(std::span<IndexPage> pages, std::size_t first) const {
    std::vector<Candidate> candidates;
    for (IndexPage& page : pages) {
      std::set<std::string_view> seen;
      for (const std::string_view subject : names_on(page.stored.text)) {
        ++page.listed;
        if (seen.insert(subject).second && is_here(subject))
          candidates.push_back({std::string(subject), &page, true});
      }
      for (const std::string& subject : known_[first++])
        if (seen.insert(subject).second) candidates.push_back({subject, &page, false});
    }
    return candidates;
  }

  void read_items(std::span<const Candidate> candidates) {
    Commands commands;
    for (const Candidate& candidate : candidates)
      commands.peek(shared_.keys.subject(candidate.subject));
    const std::vector<Reply> replies = read(std::move(commands));
    const Instant now = shared_.clock.now();
    for (std::size_t index = 0; index < replies.size(); ++index) {
      const Item item = parse_item(replies[index].text);
      if (!item.belongs_in_index(now)) continue;
      const auto& [subject, page, is_listed] = candidates[index];
      pack_string(page->live, subject);
      ++page->live_count;
      page->lacks_any = page->lacks_any || !is_listed;
      scan_.visit(subject, quota_records_of(item));
    }
  }

  // A page that has been appended to meanwhile waits for the next scan.
  void mend(std::span<const IndexPage> pages) {
    Commands commands;
    for (const IndexPage& page : pages) {
      if (page.live_count == page.listed && !page.lacks_any) continue;
      if (page.stored.kind == Reply::Kind::kValue) {
        commands.compare_and_swap(page.key, page.live, Commands::kNoExpiry, page.stored.cas);
      } else {
        commands.add(page.key, page.live, Commands::kNoExpiry);
      }
    }
    await_replies(std::move(commands));
  }

  SharedState& shared_;
  std::size_t server_;
  const SubjectScan& scan_;
  std::vector<std::vector<std::string>> known_{Keys::kIndexPages};  // this host's, by page
  EventLoop loop_;
  Client client_;
};

}  // namespace

bool scan_subjects(SharedState& shared, const SubjectScan& scan) {
  for (std::size_t server = 0; server < shared.fallback.policy.memcached.size(); ++server)
    if (!ServerScan(shared, server, scan).run()) return false;
  return true;
}

}  // namespace headgate::memcached
