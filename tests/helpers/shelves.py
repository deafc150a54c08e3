"""The entries of each kind of store, reached from behind the library. `location` is the way in from the front."""

CHUNK_SIZE = 4 << 20


class DirectoryShelf:
    def __init__(self, folder):
        self.folder, self.location = folder, str(folder)

    def names(self):
        return sorted(self.folder.rglob("*.kiln"))

    def read(self, name):
        return name.read_bytes()

    def write(self, name, entry):
        name.write_bytes(entry)


class ValkeyShelf:
    def __init__(self, server, prefix):
        self.server, self.prefix = server, prefix
        self.location = f"{server.location(prefix)}&lease=2s&timeout=60s"

    def names(self):
        return [key for key in self.server.keys(f"{self.prefix}*") if not key.endswith(".lease")]

    def read(self, name):
        chunks = range(self.server.command("HLEN", name) - 2)
        return b"".join(self.server.command("HMGET", name, *chunks))

    def write(self, name, entry):
        self.server.command("DEL", name)
        self.server.command("HSET", name, "size", len(entry), "head", entry[:4096])
        for number, start in enumerate(range(0, len(entry), CHUNK_SIZE)):
            self.server.command("HSET", name, number, entry[start : start + CHUNK_SIZE])


class BucketShelf:
    def __init__(self, server, prefix):
        self.server, self.prefix = server, prefix
        self.location = f"{server.location(prefix)}&lease=2s&timeout=60s"

    def names(self):
        return [name for name in self.server.objects(self.prefix) if name.endswith(".kiln")]

    def read(self, name):
        return self.server.request("GET", name)

    def write(self, name, entry):
        assert self.server.request("PUT", name, entry) is not None
