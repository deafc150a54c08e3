"""Dynamo traces nothing in this file."""

import torch

WIDTH = 16
_library = torch.library.Library("toy", "DEF")
_library.define("attend(Tensor x) -> Tensor")
_library.impl("attend", lambda x: torch.softmax(x @ x.T, -1) @ x, "CPU")
_library.impl("attend", lambda x: torch.empty_like(x), "Meta")
_library.define("project(Tensor x, Tensor weight) -> Tensor")
_library.impl("project", lambda x, weight: x @ weight, "CompositeImplicitAutograd")
attend = torch.ops.toy.attend
