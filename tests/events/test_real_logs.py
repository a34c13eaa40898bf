import pytest

from streamer.errors import StreamerError
from streamer.events.log import read_log


@pytest.mark.parametrize(
    ("name", "options", "counts", "first"),
    [
        ("sepsis.xes.gz", {}, (1050, 15214, 16), "2013-11-07 07:18:29"),
        ("sepsis_semicolon.csv", {}, (118, 1444, 15), "2013-11-09 09:21:03"),
        ("daily_living_lifecycle.xes", {}, (6, 368, 14), "2011-06-17 22:32:58"),
        ("production_disco.csv", {}, (60, 919, 19), "2012-01-03 02:00:00"),
        (
            "bpi2012_day_first.csv",
            {"time_format": "%d-%m-%Y %H:%M:%S.%f"},
            (135, 1212, 18),
            "2011-10-01 00:38:44.546",
        ),
        ("helpdesk_month_first.csv", {}, (777, 2759, 8), "2010-01-14 02:25:00"),
        ("helpdesk_numeric.csv", {}, (655, 2316, 7), "2010-01-14 02:25:25"),
        ("tickets_bom_semicolon.csv", {}, (3, 10, 5), "2021-01-01 00:00:00"),
    ],
)
def test_files_as_their_publishers_saved_them(real_data, name, options, counts, first):
    log = read_log(real_data / "raw" / name, **options)
    assert (log["case_id"].n_unique(), len(log), log["activity"].n_unique()) == counts
    assert log["timestamp"].dt.to_string("%F %T%.f")[0] == first


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bpi2012_day_first.csv", "either way round; pass --time-format"),
        ("bpi2012_bom_excel_damaged.csv", "'event time:timestamp', '38:44.5'"),
    ],
)
def test_files_that_cannot_be_read_unaided(real_data, name, message):
    with pytest.raises(StreamerError, match=message):
        read_log(real_data / "raw" / name)


def test_a_numeric_time_column(real_data):
    assert len(read_log(real_data / "tpp" / "taxi.parquet")) == 74_078
