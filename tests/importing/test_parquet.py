from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from banditlog import BanditlogError


def test_a_damaged_page_of_an_export_is_refused(log, tmp_path):
    path = tmp_path / "out.parquet"
    log.export(log.import_data({"arm": ["a", "b"] * 50, "reward": [n / 7 for n in range(100)]}).run, path)
    rewards = pq.read_metadata(path).row_group(0).column(2)
    damaged = bytearray(path.read_bytes())
    damaged[rewards.dictionary_page_offset + rewards.total_compressed_size - 10] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(BanditlogError, match=r"damaged.*checksum"):
        log.import_data(path)


@pytest.mark.parametrize(
    ("until", "text"),
    [
        (datetime(9999, 12, 31), "9999-12-31 00:00:00.000000"),
        ([datetime(9999, 12, 31)], ["9999-12-31 00:00:00"]),
        (datetime(2024, 1, 31), "2024-01-31 00:00:00.000000000"),
    ],
)
def test_int96_dates_do_not_wrap_and_keep_nanoseconds_where_they_can(log, read, tmp_path, until, text):
    table = pa.table({"arm": ["a"], "reward": [1], "until": [until]})
    pq.write_table(table, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True)
    assert read(log.import_data(tmp_path / "spark.parquet"), "context") == [{"until": text}]


def test_categories_and_structs_import_as_polars_hands_them_over(log, read):
    texts = pa.array(["a", "b"] * 2000, pa.string_view())
    categories = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 2000, pa.uint32()), texts[:2])
    user = pa.StructArray.from_arrays([texts, categories], ["city", "tier"])
    tags = pa.LargeListArray.from_arrays(range(4001), categories)
    imported = log.import_data(pa.table({"arm": categories, "reward": [1] * 4000, "user": user, "tags": tags}))
    assert read(imported, "arm", "context")[-1] == ("b", {"user": {"city": "b", "tier": "b"}, "tags": ["b"]})
