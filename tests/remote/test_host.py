"""The host's descriptors are the host's, and its settings are as people type them."""

import os

from peers import FORK, new_cache


def in_child(body):
    child = FORK.Process(target=body)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_no_socket_takes_the_place_of_a_closed_standard_stream(valkey, prefix):
    def body():
        os.closerange(0, 3)
        cache = new_cache(valkey.location(prefix))
        cache.put("key", b"value")
        assert [os.open(os.devnull, os.O_RDWR) for _ in range(3)] == [0, 1, 2]
        assert cache.stats().store_writes == 1

    in_child(body)


def test_a_host_that_closes_every_descriptor_loses_none_that_it_opens_afterwards(valkey, seaweedfs, prefix, tmp_path):
    def body():
        cache = new_cache(valkey.location(prefix), seaweedfs.location(prefix))
        cache.put("before", b"value")
        os.closerange(3, 256)
        mine = [os.open(tmp_path / "mine", os.O_CREAT | os.O_RDWR) for _ in range(3, 256)]
        cache.put("after", b"value")
        assert (cache.stats().store_writes, cache.stats().store_errors) == (4, 0)
        del cache
        assert {os.fstat(descriptor).st_size for descriptor in mine} == {0}

    in_child(body)


def test_a_quoted_url_is_that_url_and_30m_is_minutes_in_either_case(valkey, prefix):
    new_cache(f'"{valkey.location(prefix)}&expire=30M"\r\n').put("key", b"value")
    (name,) = [name for name in valkey.keys() if name.startswith(prefix)]
    assert 0 < valkey.command("TTL", name) <= 1800
