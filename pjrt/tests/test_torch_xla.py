"""torch_xla, unchanged, on the wrapper."""

from pjrt_clients import SPY, WRAPPER, assert_compiles_once, listing
from support import ROOT

PROGRAM = """
import torch, torch_xla
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)).to(torch_xla.device())
optimizer, batch = torch.optim.SGD(model.parameters(), 0.1), torch.randn(4, 8).to(torch_xla.device())
for _ in range(3):
    optimizer.zero_grad()
    (loss := model(batch).square().mean()).backward()
    optimizer.step()
    torch_xla.sync()
    print(loss.item(), flush=True)
"""


def test_four_processes_compile_once_and_a_restart_not_at_all(start, tmp_path):
    def run(plugin=WRAPPER):
        command = [ROOT / ".deps/torch-xla/bin/python", "-c", PROGRAM]
        return start(command, "pads", PJRT_DEVICE="LIBRARY", PJRT_LIBRARY_PATH=plugin)

    assert_compiles_once(run, run(SPY).finish())
    assert '{module: "SyncTensorsGraph' in listing(tmp_path / "store")
