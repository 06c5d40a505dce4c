"""Runs a <Load> in the test's own process."""

from orchestrator.config.process_files.schema import LOAD_FIELDS
from orchestrator.model.kinds import LoadOptions, ProcessKind
from orchestrator.model.process import Definition, OutputTable, WriteMode
from tests.support.paths import write_file
from tests.support.transfers import TransferHarness


def build_load(file="in/*", *, mode="append", key=(), has_metadata_columns=True, **attributes):
    """Return a process that loads `file` into `loaded`. `attributes` are those of <Load>."""
    fields = {
        LOAD_FIELDS[name].field: LOAD_FIELDS[name].convert(text)
        for name, text in attributes.items()
    }
    output = OutputTable(
        "sink", "loaded", WriteMode(mode), key, has_metadata_columns=has_metadata_columns
    )
    return Definition(
        "load", ProcessKind.LOAD, options=LoadOptions(file, **fields), output_table=output
    )


class LoadHarness(TransferHarness):
    """A project whose files are in the directory `in`."""

    def __init__(self, root, url):
        super().__init__(root, url, url)
        self.directory = root / "in"
        self.directory.mkdir(parents=True)

    def write_file(self, name, contents):
        return write_file(self.directory / name, contents)

    def try_load(self, *arguments, is_full_refresh=False, **options):
        """Run the load, and return its error message or None."""
        return self.try_transfer(build_load(*arguments, **options), is_full_refresh=is_full_refresh)

    def run_load(self, *arguments, **options):
        assert (error := self.try_load(*arguments, **options)) is None, error

    def load_rows(self, columns):
        return self.read_rows(columns, "loaded")

    def load_values(self, column):
        return [value for (value,) in self.load_rows(column)]

    def delete_table_and_files(self):
        self.run_sql("DROP TABLE IF EXISTS loaded")
        for path in self.directory.iterdir():
            path.unlink()
