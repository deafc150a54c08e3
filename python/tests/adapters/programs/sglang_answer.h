#include <number.h>

#ifndef MORE
#define MORE 0
#endif

inline int answer() { return ANSWER + MORE; }
