"""torch.compile of distilgpt2 on simulated machines: KILN_ENABLE=torch beside torch's own Redis cache, on one Valkey.

Three machines start together, and then a fourth.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from machines import run
from servers import HOST, Valkey

PROGRAM = """
import json, time
started = time.time()
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
tokens, loaded = torch.arange(32)[None], time.time()
with torch.no_grad():
    logits = torch.compile(model)(tokens, use_cache=False).logits
print(json.dumps([logits.argmax(-1).tolist(), time.time() - started, time.time() - loaded]))
"""

os.environ.setdefault("HF_HOME", str(Path(__file__).resolve().parents[1] / ".deps/models"))
subprocess.run([sys.executable, "-c", PROGRAM.partition("tokens, ")[0]], check=True)
os.environ["HF_HUB_OFFLINE"] = "1"
with tempfile.TemporaryDirectory() as folder, Valkey(Path(folder, "valkey")) as server:
    own = {f"TORCHINDUCTOR_{name}_REMOTE_CACHE": "1" for name in ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE")}
    caches = {
        "torch's Redis cache": own | {"TORCHINDUCTOR_REDIS_HOST": HOST, "TORCHINDUCTOR_REDIS_PORT": str(server.port)},
        "kilncache": {"KILN_ENABLE": "torch", "KILN_REMOTE": server.location()},
    }
    figures, results = {}, []
    for name, variables in caches.items():
        (seconds, three), (_, (fourth,)) = (run(PROGRAM, folder, count, variables) for count in (3, 1))
        assert server.keys(), "the cache was not used"
        server.command("FLUSHALL")
        figures[name] = seconds, fourth[1], fourth[2]
        results += [each[0] for each in (*three, fourth)]
assert all(result == results[0] for result in results)
print(f"\n{'distilgpt2':24}{'CPU s of three':>16}{'fourth: from launch':>22}{'its first call':>16}")
ratios = [ours / theirs for theirs, ours in zip(*figures.values(), strict=True)]
for name, row in (*figures.items(), ("ratio", ratios)):
    print(f"{name:24}{row[0]:16.2f}{row[1]:22.2f}{row[2]:16.2f}")
