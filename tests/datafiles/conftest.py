import pytest

from calibrant.datafiles.reading import ReadOptions, read_table


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda content, expect=(), **options: read_table(saved(content), ReadOptions(**options), expect)


@pytest.fixture
def column_of(read):
    """A table whose column `x` holds these cells, from row 2 on."""

    def table(cells, separator="\t", **options):
        return read(f"n{separator}x\n" + "".join(f"1{separator}{cell}\n" for cell in cells), **options)

    return table
