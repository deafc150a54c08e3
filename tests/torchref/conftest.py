"""Puts kilncache under the real TorchRef, before any test imports it."""

import sys

import kilncache.torch

sys.modules["torchref.utils.caching"] = kilncache.torch
