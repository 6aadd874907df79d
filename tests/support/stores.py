"""Real zarr stores for tests."""

from collections import Counter

import zarr
from zarr.storage import LocalStore, WrapperStore


def write(path, values, chunks=None, **options):
    zarr.create_array(path, data=values, chunks=chunks or values.shape, **options)
    return str(path)


class CountingStore(WrapperStore):
    """Counts the reads of each chunk, in this process."""

    def __init__(self, store):
        super().__init__(store)
        self.reads = Counter()

    async def note_read(self, key):
        self.reads[key] += 1

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/"):
            await self.note_read(key)
        return await super().get(key, prototype, byte_range)


def counted(path, values, chunks):
    """A stored array, and the counter of its chunk reads."""
    store = CountingStore(LocalStore(write(path, values, chunks)))
    return zarr.open_array(store), store.reads
