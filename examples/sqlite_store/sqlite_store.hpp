// A store that the host supplies: entries and claims in one SQLite file, which any number of processes may share.
#pragma once

#include <kilncache.hpp>
#include <string>

namespace demo {

kiln::HostStore sqlite_store(const std::string& path);

}  // namespace demo
