"""Dates that arrive as text."""

from datetime import datetime

import pandas as pd
import pytest

from relforge.database.connect import connect
from relforge.database.schema import Schema, Table
from relforge.errors import InputError
from tests.database.loading import private_cache, query  # noqa: F401

DAY, MOMENT = datetime(2021, 3, 17), datetime(2021, 3, 17, 21, 5)


def read(cells, **table):
    database = connect({"t": pd.DataFrame({"v": cells})}, Schema(tables={"t": Table(**table)}))
    return [cell for (cell,) in query(database, "FROM raw.t")]


def read_each(texts):
    """Each text as a column of its own."""
    frame = pd.DataFrame({f"c{i}": [text] for i, text in enumerate(texts)})
    row = query(connect({"t": frame}, Schema(tables={"t": Table()})), "FROM raw.t")[0]
    return dict(zip(texts, row, strict=True))


@pytest.mark.parametrize(
    ("meant", "texts"),
    [
        (
            MOMENT,
            "03/17/2021, 09:05 PM|Wednesday, March 17th, 2021 at 9:05 p.m.|Wed, 17 Mar 2021 23:05:00 +0200|"
            "17/Mar/2021:16:05:00 -0500|[17/Mar/2021:21:05:00 +0000]|20210317T2105|20210317T210500Z|20210317_210500|"
            "20210317T220500+0100|20210317T160500-0500|20210317 21:05:00|Wed Mar 17 21:05:00 UTC 2021|"
            "Wed Mar 17 21:05:00 +0000 2021|Wed Mar 17 2021 22:05:00 GMT+0100 (Central European Standard Time)|"
            "17 Mar 2021 17:05 EDT|17.03.2021 22:05 CET|2021-03-17 21:05:00 UTC|2021-03-17 9:05 PM|2021-03-17T21:05Z|"
            "2021-03-17 22:05:00 +0100 CET|2021-03-18 02:35 +05:30|17-MAR-21 09.05.00.000000 PM|2021:03:17 21:05:00|"
            "2021-03-17-21.05.00|2021-03-17_21-05-00|17 mars 2021 à 21h05|17. März 2021 um 21:05 Uhr|21:05 17/03/2021|"
            "2021年3月17日 21時05分|2021年3月17日 下午9:05|2021. 3. 17. 오후 9:05|17.3.2021 21.05|Mar 17 2021  9:05PM|"
            "2021-03-17T22:05+01:00[Europe/Paris]|17-03-2021 21:05|17Mar2021:21:05:00|17/03/2021 - 21:05",
        ),
        (
            DAY,
            "17th of March 2021|17-Mar-21|17MAR2021|2021-Mar-17|Mar. 17, 2021|miércoles, 17 de marzo de 2021|"
            "17 marca 2021|17 марта 2021 \u0433.|17 maart 2021|17 Mrz 2021|17 Mart 2021|2021年3月17日|2021년 3월 17일|"
            "17.03.21|Wed 03/17/2021|2021-W11-3|17. 3. 2021|March 17, 2021 12 AM|quarta-feira, 17 de março de 2021",
        ),
        (
            datetime(2021, 4, 1),
            "2021-04|2021/04|04/2021|04.2021|Apr 2021|avril 2021|Apr-21|2021M04|2021年4月|2021Q2|2021-Q2|Q2 2021",
        ),
        (datetime(2020, 12, 28), "2020-W53|2020W53|W53 2020|2020-12-28/2021-01-03"),
    ],
)
def test_spellings_of_one_moment(meant, texts):
    found = read_each(texts.split("|"))
    assert {text: moment for text, moment in found.items() if moment != meant} == {}


def test_what_is_no_date_stays_text():
    texts = "1.2.10|v2021.3.17|10.0.19041|21:05|21:05:59|9:05 PM|March|Mar 17|17-Mar|A-2021-03|4711-05|10.1.1.12|"
    texts += "2019-20|3-2-1|12 March Street 2021|555-12-2021|T1030|1/2|May 5 kg|192.168.10.20|10-20|10.45.30"
    assert read_each(texts.split("|")) == {text: text for text in texts.split("|")}


def test_codes_of_which_some_look_like_dates_stay_text():
    codes = [f"{a:02d}-{b:02d}-55" for a in range(1, 40, 3) for b in range(1, 40, 3)]
    assert read(codes) == codes
    invoices = [f"2021-{n:02d}" for n in range(1, 60)]
    assert read(invoices) == invoices


def test_the_whole_column_decides_the_language():
    assert read(["1 listopada 2021"] * 300 + ["2 stycznia 2022"])[0] == datetime(2021, 11, 1)
    assert read(["1 listopada 2021"] * 300 + ["2 siječnja 2022"])[0] == datetime(2021, 10, 1)
    assert read(["mar, 16 mar 2021", "jue, 1 abr 2021"]) == [datetime(2021, 3, 16), datetime(2021, 4, 1)]


def test_doubtful_orders_are_refused():
    with pytest.raises(InputError, match="date_order"):
        read(["Fri 05/03/2021, 1:00 PM"])
    assert read(["Fri 05/03/2021, 12:00:01.5 AM"], date_order="day_first") == [datetime(2021, 3, 5, 0, 0, 1, 500_000)]
    with pytest.raises(InputError, match="start with the year"):
        read(pd.date_range("2021-01-01", periods=90).strftime("%y-%m-%d"))


def test_words_among_dates_are_missing_even_where_they_come_first():
    dates = ["Jan 2021", "Feb 2021", "Mar 2021"]
    assert read(["open"] * 400 + dates)[-4:] == [None, *(datetime(2021, month, 1) for month in (1, 2, 3))]


def test_a_declared_time_may_have_a_stray_but_not_be_lost():
    days = list(pd.date_range("2021-01-01", periods=40).astype(str))
    assert read([*days, "tbc"], time="v")[-1] is None
    stored, types = Schema(tables={"t": Table(time="v")}), {"t": {"v": "TIMESTAMP"}}
    assert connect({"t": pd.DataFrame({"v": [*days, "tbc"]})}, stored, types=types).notices
    with pytest.raises(InputError, match="'v' must hold dates"):
        connect({"t": pd.DataFrame({"v": days + ["tbc"] * 60})}, stored, types=types)
