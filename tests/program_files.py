"""Changes the tables of a saved program, and gives it checksums that match again."""

import xxhash

from vkdelegate.program import container, packs
from vkdelegate.program.tables import schema, serialize, table


class Unpacked:
    def __init__(self, data):
        reader = container.Reader(data)
        self.program, self.delegate = reader.program, reader.delegate(0)
        self.blobs = {blob.key: reader.blob(blob.key) for blob in self.program.blobs}
        self.dispatches = self.delegate.variants[0].dispatches
        self.method = self.program.methods[0]

    def add(self, data):
        key = xxhash.xxh3_64_intdigest(data)
        self.blobs[key] = data
        return key

    def add_pack(self, data, is_spirv):
        key = xxhash.xxh3_64_intdigest(data)
        ((pack, frame),) = packs.compress({key: packs.Packed(data, None, is_spirv)})
        pack.blob = self.add(frame)
        self.program.packs.append(pack)
        return key

    def actions(self, kind):
        steps = [step for block in self.program.blocks for step in block.instructions]
        return [step.action for step in steps if step.actionType == getattr(schema.Action, kind)]

    def with_the_old_delegate(self):
        return b"".join(container.lay_out(self.program, self.blobs))

    def __bytes__(self):
        # Padded, so that it does not have the key of the old one even if nothing has changed.
        self.program.partitions[0].blob = self.add(serialize(self.delegate) + bytes(8))
        return self.with_the_old_delegate()


def integer(root, value):
    """A new scalar of a program or a delegate."""
    root.scalars.append(table("Scalar", integer=value, operands=[]))
    return len(root.scalars) - 1


def decompressed(program):
    """The program's table and all of its blobs, as their readers see them."""
    reader = container.Reader(bytes(program))
    tables = reader.program
    frames = {pack.blob for pack in tables.packs}
    blobs = [*tables.blobs, *(member for pack in tables.packs for member in pack.members)]
    return serialize(tables) + b"".join(reader.blob(b.key) for b in blobs if b.key not in frames)
