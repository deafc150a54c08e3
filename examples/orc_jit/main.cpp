// Runs three functions, two of them equal, each in a JIT of its own, on the store that the one argument names.
#include <llvm/AsmParser/Parser.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>

#include <cinttypes>
#include <cstdio>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>

#include "caching_compiler.hpp"

namespace {

using Compiler = llvm::orc::IRCompileLayer::IRCompiler;

struct BrokenCompiler : Compiler {
  BrokenCompiler() : Compiler({}) {}
  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> operator()(llvm::Module& /*module*/) override {
    return llvm::createStringError(llvm::inconvertibleErrorCode(), "this compiler always fails");
  }
};

llvm::Expected<int> multiply(demo::ObjectCache& cache, int factor, int number, bool is_broken = false) {
  const auto make_compiler =
      [&](llvm::orc::JITTargetMachineBuilder target) -> llvm::Expected<std::unique_ptr<Compiler>> {
    std::unique_ptr<Compiler> compiler = std::make_unique<llvm::orc::ConcurrentIRCompiler>(std::move(target));
    if (is_broken) compiler = std::make_unique<BrokenCompiler>();
    return std::make_unique<demo::CachingCompiler>(cache, std::move(compiler));
  };
  auto jit = llvm::orc::LLJITBuilder().setCompileFunctionCreator(make_compiler).create();
  if (!jit) return jit.takeError();
  (*jit)->getExecutionSession().setErrorReporter(llvm::consumeError);

  const std::string text = "define i32 @f(i32 %x) { %y = mul i32 %x, " + std::to_string(factor) + " ret i32 %y }";
  auto context = std::make_unique<llvm::LLVMContext>();
  llvm::SMDiagnostic diagnostic;
  auto module = llvm::parseAssemblyString(text, diagnostic, *context);
  if (auto error = (*jit)->addIRModule({std::move(module), std::move(context)})) return error;
  auto function = (*jit)->lookup("f");
  if (!function) return function.takeError();
  return function->toPtr<int(int)>()(number);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: orc_jit STORE");
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  const llvm::ExitOnError checked("orc_jit: ");
  demo::ObjectCache cache = demo::make_object_cache(checked(llvm::orc::JITTargetMachineBuilder::detectHost()));
  cache.attach(kiln::Store(argv[1]));

  // A compile that fails leaves its key free for the next.
  llvm::consumeError(multiply(cache, 2, 21, true).takeError());
  for (const int factor : {2, 3, 2}) {
    const int product = checked(multiply(cache, factor, 21));
    if (product != factor * 21) throw std::runtime_error("a result is wrong");
    std::printf("%d * 21 = %d\n", factor, product);
  }
  std::printf("compiled %" PRIu64 ", loaded %" PRIu64 "\n", cache.stats().builds, cache.stats().store_hits);
} catch (const std::exception& error) {
  std::fprintf(stderr, "orc_jit: %s\n", error.what());
  return 1;
}
