#include <number.h>
#include <tvm/ffi/c_api.h>

#ifndef MORE
#define MORE 0
#endif

TVM_FFI_DLL_EXPORT int __tvm_ffi_answer(void* self, const TVMFFIAny* arguments, int count, TVMFFIAny* result) {
  result->type_index = kTVMFFIInt;
  result->v_int64 = ANSWER + MORE;
  return 0;
}
