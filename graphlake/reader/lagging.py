"""Which collections of a table can be read. One that lags, as after a cancelled run, does not block the others."""

from graphlake.errors import LakeChangedError
from graphlake.lake.state import LakeState


def split_by_lag(state: LakeState, table: str) -> tuple[list[str], dict[str, str]]:
    """The collections in which the table is up to date, and the error message for each of the others."""
    current, reasons = [], {}
    for collection in state.collections:
        try:
            state.require_current(collection, [table])
        except LakeChangedError as error:
            reasons[collection] = str(error)
        else:
            current.append(collection)
    return current, reasons
