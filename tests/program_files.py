"""Changes the tables of a saved program, and gives it checksums that match again."""

import xxhash

from vkdelegate.program import container
from vkdelegate.program.tables import schema, serialize, table


class Unpacked:
    def __init__(self, data):
        reader = container.Reader(data)
        self.program, self.delegate = reader.program, reader.delegate(0)
        self._blobs = {blob.key: reader.blob(blob.key) for blob in self.program.blobs}
        self.dispatches = self.delegate.variants[0].dispatches
        self.method = self.program.methods[0]

    def add(self, data):
        key = xxhash.xxh3_64_intdigest(data)
        self._blobs[key] = data
        return key

    def actions(self, kind):
        steps = [step for block in self.program.blocks for step in block.instructions]
        return [step.action for step in steps if step.actionType == getattr(schema.Action, kind)]

    def __bytes__(self):
        data = serialize(self.delegate)
        key = self.program.partitions[0].blob = xxhash.xxh3_64_intdigest(data)
        return b"".join(container.assemble(self.program, {**self._blobs, key: data}))


def integer(root, value):
    """A new scalar of a program or a delegate."""
    root.scalars.append(table("Scalar", integer=value, operands=[]))
    return len(root.scalars) - 1
