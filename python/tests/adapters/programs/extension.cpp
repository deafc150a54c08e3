#include "answer.h"

extern "C" int answer() { return kAnswer; }
