import subprocess
import sys

import pytest

from banditlog.importing import formats


@pytest.mark.parametrize("name", formats.FORMATS)
def test_every_format_has_a_reader_and_is_in_the_help(run_cli, name):
    assert callable(formats.reader_of(name))
    assert name in run_cli("import", "--help").stdout.replace(",", " ").replace(".", " ").split()


def test_the_command_line_knows_the_formats_without_loading_pyarrow():
    script = "import sys, banditlog.cli; assert 'pyarrow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
