"""Arrow files, which are memory-mapped, so that the processes of a node share one copy."""

import pyarrow as pa
from scipy import sparse

from raysys.platform.locations import Location, drafted, fetched


def save_arrow(table: pa.Table, path: Location) -> None:
    with drafted(path) as draft, pa.ipc.new_file(str(draft), table.schema) as writer:
        writer.write_table(table.combine_chunks())


def load_arrow(path: Location) -> pa.Table:
    with fetched(path) as file:
        return pa.ipc.open_file(pa.memory_map(str(file))).read_all()


def whole(column: pa.ChunkedArray) -> pa.Array:
    """Arrow's own `combine_chunks` copies even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def lists_of(matrix: sparse.csr_array) -> pa.Array:
    """A list of entries for each row."""
    entries = pa.StructArray.from_arrays([matrix.indices, matrix.data], ["column", "value"])
    return (pa.ListArray if matrix.indptr.itemsize == 4 else pa.LargeListArray).from_arrays(matrix.indptr, entries)


def matrix_of(lists: pa.Array, width: int) -> sparse.csr_array:
    """The opposite of `lists_of`, without a copy."""
    columns, values = (part.to_numpy() for part in lists.values.flatten())
    return sparse.csr_array((values, columns, lists.offsets.to_numpy()), (len(lists), width))
