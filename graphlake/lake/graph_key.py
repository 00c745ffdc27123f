"""The *graph key*, `<collection>/<split>/<graph_id>`, which names one graph in the whole lake.

No stage declares or computes it. It is added as the last column whenever the rows of a public table with a `graph_id`
are written. Readers compute it for the files of older lakes.
"""

import pyarrow as pa
import pyarrow.compute as pc

GRAPH_KEY = "graph_key"
GRAPH_KEY_DESCRIPTION = "`<collection>/<split>/<graph_id>`, which is unique in the lake. Join and group on it."


def graph_key_of(collection: str, split: str, graph_id: str) -> str:
    return f"{collection}/{split}/{graph_id}"


def lacks_graph_key(schema: pa.Schema) -> bool:
    """Return whether a table has graph ids and no graph key. A user's table may declare that column itself."""
    has_ids = any(field.name == "graph_id" and field.type in (pa.string(), pa.large_string()) for field in schema)
    return has_ids and GRAPH_KEY not in map(str.lower, schema.names)


def schema_with_graph_key(schema: pa.Schema) -> pa.Schema:
    """Return a table's schema with the graph key at its end, if it lacks one."""
    if not lacks_graph_key(schema):
        return schema
    is_nullable = schema.field("graph_id").nullable
    return schema.append(pa.field(GRAPH_KEY, pa.string(), is_nullable, {"description": GRAPH_KEY_DESCRIPTION}))


def rows_with_graph_key(rows: pa.Table, collection: str, split: str) -> pa.Table:
    """Append the graph key to some rows of a split. It is dictionary-encoded, so each graph's key is made only once."""
    prefix, chunks = graph_key_of(collection, split, ""), []
    for ids in rows["graph_id"].dictionary_encode().chunks:
        keys = pc.utf8_replace_slice(ids.dictionary.cast(pa.string()), 0, 0, prefix)
        chunks.append(pa.DictionaryArray.from_arrays(ids.indices, keys, safe=False))
    field = pa.field(GRAPH_KEY, pa.dictionary(pa.int32(), pa.string()), rows.field("graph_id").nullable)
    return rows.append_column(field, pa.chunked_array(chunks, field.type))
