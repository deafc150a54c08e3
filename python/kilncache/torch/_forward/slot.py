"""A module's last output, and the check that it still answers a call."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..._cache.cache import Cache
from ..._cache.request import settings
from ..._native import BuiltKey
from .._state import Watch, has_state
from .call import Call
from .code import Code
from .reach import PLAIN, Reach, Uncacheable
from .trace import Trace

_IMMUTABLE = (*PLAIN, float, complex, torch.Size)


def _read(call: Call, code: Code) -> Reach:
    """All that the call depends on."""
    modes = call.modes()  # First, so that no unknown mode sees the calls below.
    reach = Reach(call.roots(), code)
    reach.facts += modes
    for module in reach.modules:
        if hasattr(type(module), "_fingerprint_state"):
            if (extra := module._fingerprint_state()) != ():
                reach.add([extra])
            # The graph of a cached module that this one calls is part of this one's, and may be freed through another.
            reach.facts.append(slot_of(module).resets)
    return reach


def _watch(tensors: list[torch.Tensor], call: Call) -> Watch:
    if not all(map(has_state, tensors)):
        raise Uncacheable
    watch = Watch(tensors, call.module.compare_content)
    if any(state.version is None for state in watch.states):
        raise Uncacheable
    return watch


class Output:
    """What `forward` returned, taken apart so that each caller gets containers of its own, and what it depends on."""

    #: Under which it is kept.
    key: BuiltKey
    #: How often each part that has no field in the key had changed by then.
    changes: dict[str, int]

    def __init__(self, result: object, call: Call, code: Code, trace: Trace) -> None:
        """Raises `Uncacheable` unless the run could be repeated."""
        self.leaves, self.structure = pytree.tree_flatten(result)
        self._is_leaf = self.structure.is_leaf()
        # Any other leaf could change unseen, or hide a tensor from the backward hooks.
        if trace.before is None or not all(isinstance(leaf, (torch.Tensor, *_IMMUTABLE)) for leaf in self.leaves):
            raise Uncacheable
        trace.before.check_values()
        self.code, reach = code, _read(call, code)
        self._facts, self._inputs = reach.facts, _watch(reach.tensors, call)
        trace.before.check_tensors(dict(zip(map(id, reach.tensors), self._inputs.states, strict=True)))
        # Dynamo's check of the number of threads, deterministic algorithms and reduced precision.
        self._same_settings = torch._C._dynamo.guards.GlobalStateGuard().check
        self._deaths: list[object] = []
        self._named = [
            weakref.ref(each, self._deaths.append) if type(each).__weakrefoffset__ else each for each in reach.named
        ]

        own = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        #: Callers can write to these, and the graph may have saved them.
        self.shared = own + trace.borrowed if torch.is_grad_enabled() else own
        self._outputs, self._hooks = _watch(self.shared, call), self._count_hooks()
        assigned = [each for each in reach.tensors if id(each) not in trace.before.states]
        #: A backward pass through any of these frees some of the graph.
        self.nodes = {each.grad_fn for each in own + assigned} - {None}

    def _count_hooks(self) -> list[int]:
        return [len(each._backward_hooks or ()) for each in self.shared]

    def what_changed(self, call: Call) -> str | None:
        """None if it answers the call."""
        try:
            reach = _read(call, self.code)
        except Uncacheable:
            return "attributes or arguments"
        if reach.facts != self._facts or self._deaths:
            return "attributes or arguments"
        if not self._inputs.holds(reach.tensors):
            return "tensors"
        if not self._same_settings():
            return "settings"
        return None if self._outputs.holds(self.shared) and self._hooks == self._count_hooks() else "output"

    def assemble(self) -> Any:
        return self.leaves[0] if self._is_leaf else pytree.tree_unflatten(self.leaves, self.structure)

    def equals(self, other: Output) -> bool:
        """For verify mode."""

        def same(a: object, b: object) -> bool:
            if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
                return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
            return type(a) is type(b) and a == b

        return self.structure == other.structure and all(map(same, self.leaves, other.leaves))


#: Holds the last output of every module, for `stats()`, `report()` and `on_event()`.
forward_cache: Cache[Output] = Cache("torch.forward", max_entries=None, equal=Output.equals)


class Slot:
    """One module's place in the cache.

    What a call depends on is known only once it has run, so the output decides whether it answers a call. The key lets
    threads share a run, and explains a miss.
    """

    def __init__(self) -> None:
        self.resets = 0
        #: Newest first. The cache keeps one of them alive: in verify mode, an earlier one that the newest equals.
        self._published: list[weakref.ref[Output]] = []
        self._owner = forward_cache.new_owner(max_entries=1)
        self._request = settings({"owners": [self._owner]})
        #: What the last run's functions read, and that with what they assign. The next is likely to run the same.
        self._codes = Code({}), Code({})

    def last(self) -> Output | None:
        for each in self._published:
            if (output := each()) is not None:
                return output
        return None

    def drop(self) -> None:
        self._owner.clear()

    def reset(self) -> None:
        """Also ends the outputs of the modules that contain or call this one."""
        self.resets += 1
        self.drop()

    def serve(self, call: Call, outer: Trace | None) -> Any:
        """`outer` is the run of another cached module, from which this one is called."""
        last = self.last()
        change = None if last is None else last.what_changed(call)
        if last is not None and change is None and forward_cache._handle.probe(last.key, self._request) is last:
            return _hand_out(last, outer)

        trace = Trace(call, self._codes[0], outer)
        key, changes = None, {} if last is None else dict(last.changes)
        if change not in (None, "tensors"):
            changes[change] = changes.get(change, 0) + 1
        if trace.before is not None and not (outer is not None and outer.is_running(call.module)):
            with contextlib.suppress(Uncacheable):
                fields = call.key(list(trace.before.states.values())) | {"changes of": changes}
                key = last.key if last is not None and change is None else BuiltKey(fields)
        del last  # Frees it as soon as it is replaced.
        if key is None:
            self.drop()
            return self._run(trace)
        return self._get_or_compute(call, key, changes, trace, outer)

    def _get_or_compute(
        self, call: Call, key: BuiltKey, changes: dict[str, int], trace: Trace, outer: Trace | None
    ) -> Any:
        refresh = False
        while True:
            with forward_cache.acquire(key, owners=[self._owner], refresh=refresh) as ticket:
                if not ticket.hit:
                    result = self._run(trace)
                    try:
                        output = Output(result, call, self._codes_of(trace)[1], trace)
                    except Uncacheable:
                        self.drop()
                        return result
                    output.key, output.changes = key, changes
                    self._reset_on_backward(output.nodes)
                    ticket.publish(output)
                    self._published = [weakref.ref(output), *(each for each in self._published if each())]
                    if outer is not None:
                        outer.borrowed += output.shared
                    return result
                output = ticket.value
            if output.what_changed(call) is None:
                return _hand_out(output, outer)
            refresh = True

    def _run(self, trace: Trace) -> Any:
        result = trace.run()
        if not trace.is_blind:  # As when a first call imports a module, which the next will not.
            self._codes = self._codes_of(trace)
        return result

    def _codes_of(self, trace: Trace) -> tuple[Code, Code]:
        codes, functions = self._codes, trace.functions
        is_as_expected = functions.keys() == codes[0].functions.keys()
        return codes if is_as_expected else (Code(functions), Code(functions, with_stores=True))

    def _reset_on_backward(self, nodes: Iterable[Any]) -> None:
        # Weak: the garbage collector cannot see a cycle that passes through a graph.
        slot = weakref.ref(self)

        def hook(_: object) -> None:
            if (alive := slot()) is not None:
                alive.reset()

        for node in nodes:
            node.register_prehook(hook)


def _hand_out(output: Output, outer: Trace | None) -> Any:
    if outer is not None:
        outer.add(output.code.functions)
        outer.borrowed += output.shared
    return output.assemble()


# Outside the modules, so that no way of copying or pickling one meets its slot. By `id`, as a module may define `==`.
_slots: dict[int, Slot] = {}


def slot_of(module: object) -> Slot:
    slot = _slots.get(id(module))
    if slot is None:
        slot = _slots.setdefault(id(module), Slot())
        weakref.finalize(module, _slots.pop, id(module), None)
    return slot
