"""A module's last output, and the check that it still answers a call."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..._cache.cache import Cache
from ..._cache.request import settings
from ..._native import BuiltKey
from .._state import Watch, has_state
from .call import PLAIN, Call, Uncacheable
from .code import Code
from .reach import Reach, Readers
from .trace import UNSEEN_TENSOR, Trace

_LEAVES = (torch.Tensor, *PLAIN, complex, torch.Size)


def _of_cached_module(module: object) -> Readers:
    if not hasattr(type(module), "_fingerprint_state"):
        return ()
    # The graph of a cached module that this one calls is part of this one's, and may be freed through another.
    return operator.methodcaller("_fingerprint_state"), _resets


def _resets(module: object) -> int:
    return slot_of(module).resets


def _watch(tensors: list[torch.Tensor], call: Call) -> Watch:
    if all(map(has_state, tensors)):
        watch = Watch(tensors, call.module.compare_content)
        if all(state.version is not None for state in watch.states):
            return watch
    raise Uncacheable(UNSEEN_TENSOR)


class Output:
    """What `forward` returned, taken apart so that each caller gets containers of its own, and what it depends on."""

    #: Under which it is kept.
    key: BuiltKey
    #: How often each part had changed by then, so that a change that the key has no field for still gives a new key.
    changes: dict[str, int]

    def __init__(self, result: object, call: Call, code: Code, trace: Trace) -> None:
        """Raises `Uncacheable` unless the run could be repeated."""
        self.leaves, self.structure = pytree.tree_flatten(result)
        self._is_leaf = self.structure.is_leaf()
        if trace.before is None:
            raise Uncacheable(trace.obstacle)
        for leaf in self.leaves:
            if not isinstance(leaf, _LEAVES):  # It could change unseen, or hide a tensor from the backward hooks.
                raise Uncacheable(f"it returns a {type(leaf).__name__}")
        trace.before.check_values()
        self.code, self._settings = code, trace.before.settings
        if not self._settings.hold(call):
            raise Uncacheable("it changes one of PyTorch's settings")
        reach = Reach(call, code, _of_cached_module)
        self._values = reach.snapshot

        own = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        #: Callers can write to these, and the graph may have saved them.
        self.shared = own + trace.borrowed if torch.is_grad_enabled() else own
        tensors = {id(each): each for each in reach.tensors + self.shared}
        self._tensors, self._hooks = _watch(list(tensors.values()), call), self._count_hooks()
        trace.before.check_tensors(dict(zip(tensors, self._tensors.states, strict=True)))
        assigned = [each for each in reach.tensors if id(each) not in trace.before.states]
        #: A backward pass through any of these frees some of the graph.
        self.nodes = {each.grad_fn for each in own + assigned} - {None}

    def _count_hooks(self) -> list[int]:
        return [len(each._backward_hooks or ()) for each in self.shared]

    def what_changed(self, call: Call) -> str | None:
        """None if it answers the call."""
        if not self._settings.hold(call):  # First, so that no unknown mode sees the calls below.
            return "settings"
        if not self._values.holds(call):
            return "attributes or arguments"
        return None if self._tensors.holds() and self._hooks == self._count_hooks() else "tensors or output"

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
        self._obstacle = ""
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

    def decline(self, module: object, obstacle: str) -> None:
        """Drops the output for a call that is not kept. The log and handlers get each new obstacle as a miss."""
        self.drop()
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            forward_cache.get({"module": type(module).__name__, "not cached": obstacle}, refresh=True)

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
        changes = {} if last is None else dict(last.changes)
        if change is not None:
            changes[change] = changes.get(change, 0) + 1
        key = last.key if last is not None and change is None else None
        del last  # Frees it as soon as it is replaced.
        if trace.before is None or (outer is not None and outer.is_running(call.module)):
            self.decline(call.module, trace.obstacle or "it calls itself")
            return self._run(trace)
        if key is None:
            key = BuiltKey(call.key(list(trace.before.states.values())) | {"changes of": changes})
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
                    except Uncacheable as error:
                        self.decline(call.module, str(error))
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
