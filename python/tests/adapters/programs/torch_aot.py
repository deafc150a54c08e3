"""Compiles a model ahead of time into a package, or with `library` into a bare library, and runs that."""

import os
import sys

import spy
import torch
import torch._inductor.cpu_vec_isa

# Vector code takes far longer to build, and so does finding out which the CPU has.
torch._inductor.cpu_vec_isa.valid_vec_isa_list = list


def step(command, **_):
    output = command.partition(" -o ")[2].split()[0]
    if output.endswith((".i", ".gch")):
        return spy.say("header")
    return "library" if output.endswith(".so") else output.split(".")[-2]


spy.watch("torch._inductor.cpp_builder:run_compile_cmd", step)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        # Enough of them for Inductor to write them into their object after it is built.
        self.weight = torch.nn.Parameter(torch.full((512,), float(os.environ.get("WEIGHT", "2"))))

    def forward(self, x):
        return x * self.weight + 1


with spy.gate(), torch.no_grad():
    x = torch.arange(512.0)
    options = {"aot_inductor.model_name_for_generated_files": os.environ.get("NAME")}
    exported = torch.export.export(Model(), (x,))
    if "library" in sys.argv:
        library = torch._inductor.aot_compile(exported.module(), (x,), options=options)
        (output,) = torch._C._aoti.AOTIModelContainerRunnerCpu(library, 1).run([x])
    else:
        package = torch._inductor.aoti_compile_and_package(exported, inductor_configs=options)
        output = torch._inductor.aoti_load_package(package)(x)
    spy.say("result", output[10].item())
