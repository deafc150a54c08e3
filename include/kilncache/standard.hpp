// Stops a compiler in an older mode. After an #error it would go on, and bury that message under hundreds of others.
#pragma once

#if __cplusplus < 201703L
#include <kilncache needs C++17 or later, so compile with -std=c++17>
#endif
