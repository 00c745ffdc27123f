"""Columns that several tables share."""

import pyarrow as pa

from graphlake.lake.schema import Column

GRAPH_ID = Column("graph_id", pa.string(), "The source file's stem. Unique within a collection and a split.")
NODE_ID = Column("node_id", pa.int32(), "The node's position in the source file, from 0.", repetitive=False)
OPCODE = Column("opcode", pa.int32(), "The HLO operation's number.")
OPCODE_NAME = Column("opcode_name", pa.string(), "The HLO operation's name; `unknown` for 0 and above 120.")
