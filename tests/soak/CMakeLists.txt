# The process that soak.py runs several of.
find_package(Threads REQUIRED)

add_executable(soak_worker EXCLUDE_FROM_ALL actor.cpp ledger.cpp worker.cpp workshop.cpp)
target_link_libraries(soak_worker PRIVATE kilncache::kilncache Threads::Threads)
kiln_strict(soak_worker)
