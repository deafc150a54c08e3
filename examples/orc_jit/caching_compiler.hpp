// kilncache in front of the compiler of LLVM's ORC JIT.
//
// It wraps the IRCompiler, and does not implement llvm::ObjectCache. That has one hook for a miss and another for the
// result, and a compile that fails never reaches the second, so the claim would stay held.
#pragma once

#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/ExecutionEngine/Orc/IRCompileLayer.h>
#include <llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/MemoryBuffer.h>

#include <kilncache.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace demo {

using ObjectCache = kiln::Cache<const std::string>;

/// For object files that this build of LLVM makes for `target`. Add any other setting that you change from its default.
inline ObjectCache make_object_cache(const llvm::orc::JITTargetMachineBuilder& target) {
  const std::string compat = kiln::compat_library(reinterpret_cast<const void*>(&llvm::WriteBitcodeToFile)) + ' ' +
                             target.getTargetTriple().str() + ' ' + target.getCPU() + ' ' + kiln::compat_cpu();
  kiln::Hooks<const std::string> hooks;
  hooks.serialize = [](const std::string& object, kiln::Sink& sink) { return sink.write(object); };
  hooks.deserialize = [](std::string_view bytes) { return std::make_unique<std::string>(bytes); };
  return ObjectCache({"orc", compat}, hooks);
}

class CachingCompiler : public llvm::orc::IRCompileLayer::IRCompiler {
 public:
  CachingCompiler(ObjectCache& cache, std::unique_ptr<IRCompiler> compiler)
      : IRCompiler(compiler->getManglingOptions()), cache_(cache), compiler_(std::move(compiler)) {}

  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> operator()(llvm::Module& module) override try {
    std::string bitcode;
    llvm::raw_string_ostream stream(bitcode);
    llvm::WriteBitcodeToFile(module, stream);
    kiln::Key key;
    key.add("module", module.getName().str()).digest("program", stream.str());

    // The claim ends with this call, however the compile does.
    const auto object = cache_.get_or_create(key, [&]() -> std::unique_ptr<std::string> {
      auto compiled = (*compiler_)(module);
      if (!compiled) return kiln::build_failed(llvm::toString(compiled.takeError()));
      return std::make_unique<std::string>((*compiled)->getBuffer());
    });
    return llvm::MemoryBuffer::getMemBufferCopy(*object, module.getName());
  } catch (const kiln::Error& error) {
    // LLVM is built without exceptions.
    return llvm::createStringError(llvm::inconvertibleErrorCode(), "%s", error.what());
  }

 private:
  ObjectCache& cache_;
  std::unique_ptr<IRCompiler> compiler_;
};

}  // namespace demo
