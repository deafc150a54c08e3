#include "sqlite_store.hpp"

#include <sqlite3.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string_view>

namespace demo {
namespace {

constexpr const char* kTables =
    "CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, entry BLOB);"
    "CREATE TABLE IF NOT EXISTS claims (name TEXT PRIMARY KEY, holder INTEGER, ends_ms INTEGER)";

// One statement, on a connection of its own, since SQLite's must not cross a fork. Its first parameter is the entry's
// name.
class Query {
 public:
  Query(const std::string& path, kiln::StoreCall call, const char* sql) : call_(call) {
    sqlite3* database = nullptr;
    const int opened = sqlite3_open(path.c_str(), &database);
    database_.reset(database);
    check(opened);
    sqlite3_busy_handler(database, wait_for_lock, &call_);
    check(sqlite3_exec(database, kTables, nullptr, nullptr, nullptr));
    sqlite3_stmt* statement = nullptr;
    check(sqlite3_prepare_v2(database, sql, -1, &statement, nullptr));
    statement_.reset(statement);
    check(sqlite3_bind_text(statement, 1, call.name(), -1, SQLITE_STATIC));
  }

  void bind(int index, std::int64_t number) { check(sqlite3_bind_int64(statement_.get(), index, number)); }
  void bind(int index, std::string_view bytes) {
    check(sqlite3_bind_blob64(statement_.get(), index, bytes.data(), bytes.size(), SQLITE_STATIC));
  }

  /// The next row, or null.
  sqlite3_stmt* step() {
    const int status = sqlite3_step(statement_.get());
    if (status == SQLITE_ROW) return statement_.get();
    check(status == SQLITE_DONE ? SQLITE_OK : status);
    return nullptr;
  }

  /// Runs a statement that returns nothing more.
  kiln_status change() {
    step();
    return sqlite3_changes(database_.get()) > 0 ? KILN_OK : KILN_MISS;
  }

 private:
  static int wait_for_lock(void* call, int tries) {
    sqlite3_sleep(5);
    return static_cast<int>(tries < 2000 && !static_cast<kiln::StoreCall*>(call)->cancelled());
  }

  void check(int status) {
    if (status != SQLITE_OK) throw std::runtime_error(sqlite3_errmsg(database_.get()));
  }

  kiln::StoreCall call_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, sqlite3_close};
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, sqlite3_finalize};
};

}  // namespace

kiln::HostStore sqlite_store(const std::string& path) {
  kiln::HostStore store;
  store.name = path;
  store.get = [path](kiln::StoreCall call, kiln::Sink& sink) {
    Query query(path, call, "SELECT entry FROM entries WHERE name = ?1");
    sqlite3_stmt* const row = query.step();
    if (row == nullptr) return KILN_MISS;
    sink.write(sqlite3_column_blob(row, 0), static_cast<std::size_t>(sqlite3_column_bytes(row, 0)));
    return KILN_OK;
  };
  store.put = [path](kiln::StoreCall call, std::string_view entry, bool replace) {
    Query query(path, call, "INSERT INTO entries VALUES (?1, ?2) ON CONFLICT DO UPDATE SET entry = ?2 WHERE ?3");
    query.bind(2, entry);
    query.bind(3, replace ? 1 : 0);
    return query.change();
  };
  store.remove = [path](kiln::StoreCall call) {
    return Query(path, call, "DELETE FROM entries WHERE name = ?1").change();
  };
  store.claim = [path](kiln::StoreCall call, std::chrono::milliseconds term, std::uint64_t& holder) {
    Query query(path, call,
                "INSERT INTO claims VALUES (?1, ?2, ?3 + ?4) ON CONFLICT DO UPDATE SET"
                "  holder = iif(holder = ?2 OR ends_ms <= ?3, ?2, holder),"
                "  ends_ms = iif(holder = ?2 OR ends_ms <= ?3, ?3 + ?4, ends_ms) "
                "RETURNING holder");
    query.bind(2, static_cast<std::int64_t>(holder));
    query.bind(3, std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1));
    query.bind(4, term.count());
    holder = static_cast<std::uint64_t>(sqlite3_column_int64(query.step(), 0));
    return query.change();
  };
  return store;
}

}  // namespace demo
