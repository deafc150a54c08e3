"""Other processes on a store, which say what they do."""

import multiprocessing
import multiprocessing.connection
import threading

from servers import until

import kilncache

FORK = multiprocessing.get_context("fork")
PATIENCE = 90


def new_cache(*stores, name="test", compat="v1", **options):
    """Has nothing in memory, as after a restart. Each location gets connections of its own."""
    cache = kilncache.Cache(name, compat=compat, **options)
    for store in stores:
        cache.attach(store)
    return cache


class Peer:
    """A child that asks `make_cache()` for a key. It says "waiting" and "building", and builds what `finish` gives."""

    def __init__(self, make_cache, key="key"):
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=self._run, args=(theirs, make_cache, key), daemon=True)
        self.process.start()
        theirs.close()

    @staticmethod
    def _run(pipe, make_cache, key):
        cache, is_past_waiting = make_cache(), threading.Event()

        def watch():
            until(lambda: is_past_waiting.is_set() or cache.stats().peer_waits)
            if cache.stats().peer_waits:
                pipe.send("waiting")

        watcher = threading.Thread(target=watch)
        watcher.start()
        with cache.acquire(key) as ticket:
            is_past_waiting.set()
            watcher.join()
            if not ticket.hit:
                pipe.send("building")
                ticket.publish(pipe.recv())
        pipe.send((ticket.value, cache.stats()))

    def state(self):
        assert self.pipe.poll(PATIENCE)
        return self.pipe.recv()

    def finish(self, value=None):
        """Its value, and its cache's counters."""
        if value is not None:
            self.pipe.send(value)
        while (state := self.state()) == "waiting":
            pass
        assert state != "building"
        self.process.join()
        return state

    def kill(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


def first_to_speak(peers):
    ready = multiprocessing.connection.wait([peer.pipe for peer in peers], PATIENCE)
    return next(peer for peer in peers if peer.pipe in ready)
