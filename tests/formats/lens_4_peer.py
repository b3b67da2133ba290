"""Run under TransformerLens 4, which cannot share a process with version 3.

For each folder in the one given, builds the model of its `config.json`, and saves its logits on
`tokens.pt`. It loads the folder's `model.pt`, or if there is none, saves random weights as that.
"""

import json
import sys
from pathlib import Path

import torch
from transformer_lens import TransformerBridge, TransformerBridgeConfig

torch.manual_seed(0)
torch.set_grad_enabled(False)
for path in sorted(Path(sys.argv[1]).glob("*/config.json")):
    config = TransformerBridgeConfig(**json.loads(path.read_text()), device="cpu")
    model = TransformerBridge.boot_native(config)
    if (weights := path.with_name("model.pt")).exists():
        found = model.load_state_dict(torch.load(weights))
        assert not found.missing_keys and not found.unexpected_keys, found
    else:
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        torch.save(model.state_dict(), weights)
        path.write_text(json.dumps(config.to_dict(), default=str))
    torch.save(model(torch.load(path.parents[1] / "tokens.pt")), path.with_name("logits.out"))
