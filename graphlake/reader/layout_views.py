"""The SQL views that give layout configs back as rows. They are computed when they are read."""

from dataclasses import dataclass

import pyarrow as pa

from graphlake.hlo.features import LAYOUT_FEATURE_COLUMNS
from graphlake.hlo.layouts import LAYOUT_FEATURES_TABLE
from graphlake.hlo.names import LAYOUT_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS
from graphlake.lake.schema import Column, Table
from graphlake.reader.layout_features import SUMMARY_COLUMNS


@dataclass(frozen=True)
class SqlView:
    """A view is a query over some tables, with the declaration of the table that it gives."""

    table: Table
    reads: tuple[Table, ...]
    query: str


# The graph key alone would do for the joins. With the other three, a filter on any of them reaches both tables.
_GRAPH = "collection, split, graph_id, graph_key"
_CHOICE = f"{_GRAPH}, slot, choice"
_FEATURES = ", ".join(LAYOUT_FEATURES)
_CONFIG_COLUMNS = LAYOUT_CONFIGS.columns_named("graph_id", "config_id", "runtime_ns")

# A config without slots gives one row, whose choice is null.
_PICKS = f"""
    SELECT {_GRAPH}, config_id, runtime_ns,
           unnest(range(greatest(len(choices), 1)))::INTEGER AS slot, unnest(choices) AS choice
    FROM {LAYOUT_CONFIGS.name}
"""

_LAYOUTS = SqlView(
    Table(
        "layouts",
        "One row for each layout config and slot, with the 18 features of the layout that it takes there.",
        key=("graph_id", "config_id", "slot"),
        columns=(*_CONFIG_COLUMNS, *LAYOUT_CHOICES.columns_named("slot", "node_id"), *LAYOUT_FEATURE_COLUMNS),
    ),
    (LAYOUT_CONFIGS, LAYOUT_CHOICES),
    f"""
    SELECT collection, split, graph_id, config_id, runtime_ns, slot, node_id, {_FEATURES}, graph_key
    FROM ({_PICKS}) JOIN {LAYOUT_CHOICES.name} USING ({_CHOICE})
    """,
)

_EFFECTS = SqlView(
    Table(
        "layout_effects",
        "One row for each slot and choice, with how fast the configs that take it are.",
        key=LAYOUT_CHOICES.key,
        columns=(
            *LAYOUT_CHOICES.columns_named("graph_id", "slot", "node_id", "choice"),
            Column("num_measured", pa.int64(), "How many configs take it and have a runtime."),
            Column(
                "effect",
                pa.float64(),
                "Their mean ln(runtime) minus the graph's, so −0.02 is about 2% faster; null without any. "
                "Other slots are not held equal.",
                nullable=True,
            ),
            *LAYOUT_FEATURE_COLUMNS,
        ),
    ),
    (LAYOUT_CONFIGS, LAYOUT_CHOICES),
    # Every config takes one choice of a slot, so the sums over a slot are those over the graph.
    f"""
    WITH sums AS (
        SELECT {_CHOICE}, count(runtime_ns) AS num_measured, sum(ln(runtime_ns)) AS total
        FROM ({_PICKS}) GROUP BY ALL
    )
    SELECT collection, split, graph_id, slot, node_id, choice, num_measured,
           total / num_measured - sum(total) OVER graph / sum(num_measured) OVER graph AS effect, {_FEATURES}, graph_key
    FROM sums JOIN {LAYOUT_CHOICES.name} USING ({_CHOICE})
    WINDOW graph AS (PARTITION BY {_GRAPH}, slot)
    """,
)

_SUMMARY = SqlView(
    Table(
        "config_summary",
        "One row for each layout config, with the sums of its slots' rows of `layout_features`.",
        key=LAYOUT_CONFIGS.key,
        columns=(*_CONFIG_COLUMNS, *SUMMARY_COLUMNS),
    ),
    (LAYOUT_CONFIGS, LAYOUT_FEATURES_TABLE),
    f"""
    WITH sums AS (
        SELECT {_GRAPH}, config_id, runtime_ns,
               coalesce(sum(padded_bytes), 0)::BIGINT AS padded,
               sum(padded_bytes - bytes) AS padding,
               count(*) FILTER (NOT keeps_layout) AS num_changed,
               coalesce(sum(bytes) FILTER (NOT keeps_layout AND padded_bytes IS NOT NULL), 0)::BIGINT AS changed_bytes,
               count(choice) - count(padded_bytes) AS num_unknown
        FROM ({_PICKS}) LEFT JOIN {LAYOUT_FEATURES_TABLE.name} USING ({_CHOICE}) GROUP BY ALL
    )
    SELECT collection, split, graph_id, config_id, runtime_ns, padded AS padded_bytes,
           if(padded > 0, padding / padded, 0) AS padding_share, num_changed, changed_bytes, num_unknown, graph_key
    FROM sums
    """,
)

LAYOUT_VIEWS = (_LAYOUTS, _EFFECTS, _SUMMARY)
