from .examples import iris as iris
from .files import read_chunks as read_chunks
from .files import read_table as read_table
from .preparation import split as split
from .preparation import standardize as standardize
