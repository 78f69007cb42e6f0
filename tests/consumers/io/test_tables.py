"""Tables in CSV, TSV, workbooks, Parquet and JSON documents."""

import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import streamgen
from tests.support.cli import run_cli_error, run_cli_json, run_cli_ok, run_cli_score

ROWS = [
    (20.5, 1200.25, "empty"),
    (21.5, 950.5, "empty"),
    (24, 1800, "busy"),
    (25.75, 2100.5, "busy"),
]
CSV = "temp,co2,label\n" + "".join(f"{temp},{co2},{label}\n" for temp, co2, label in ROWS)
GERMAN_CSV = CSV.replace(",", ";").replace(".", ",")


def map_lines(transform, text=CSV):
    """Replace each line by `transform(index, line)`. The header has the index 0."""
    return "".join(transform(index, line) + "\n" for index, line in enumerate(text.splitlines()))


#: Variants of `CSV` that must train the same model.
CSV_VARIANTS = {
    "semicolons and decimal commas": GERMAN_CSV,
    "grouped thousands": GERMAN_CSV.replace("1200", "1.200").replace("2100", "2 100"),
    "quoted thousands": CSV.replace("1200.25", '"1,200.25"').replace("1800", '"1,800"'),
    "quoted decimal commas": map_lines(
        lambda _, line: '"' + line.replace(";", '","') + '"', GERMAN_CSV
    ),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,\n"),
    "title rows": "Report: room 4, by floor, in March\n\n" + CSV,
    "padded title": "sep=;\nRoom 4;;\n;;\n" + GERMAN_CSV,
    "padding": CSV.replace(",", " , "),
    "upper case": CSV.upper(),
    "mixed-case labels": CSV.replace("950.5,empty", "950.5,Empty "),
    "trailing delimiter": CSV.replace("\n", ",\n"),
    "dates": map_lines(lambda i, line: (f"2024-01-0{i} 10:00," if i else "When,") + line),
    "timestamp and device": map_lines(
        lambda i, line: (f"17{i},4," if i else "timestamp,device,") + line
    ),
    "index": map_lines(lambda i, line: f"{i or ''},{line}"),
    "unlabeled row": CSV + "1,2,\n",
    "missing labels": CSV + "1,2,NA\n1,2,n/a\n1,2,?\n1,2,NaN\n",
    "row of units": CSV.replace("label\n", "label\n°C,ppm,-\n"),
    "full-width digits": CSV.replace("20.5", "２０．５"),
    "R row names": map_lines(lambda i, line: f'"{i}",{line}' if i else line),
    "unnamed columns": map_lines(lambda i, line: line + (",note,," if i == 2 else ",,,")),
    "row numbers and ids": map_lines(
        lambda i, line: (f"{i},{i * i},7{i}," if i else "UDI,Product ID,deviceId,") + line
    ),
}


def prepare_training(directory, content, *options, file_name=None):
    """Write `content` to a file, and return the arguments of a `train` command for it."""
    path = directory / (file_name or ("data.json" if content[:1] == "[" else "data.csv"))
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ("train", directory / "model", path, "--kind", "gda", *options)


def assert_model_fits_rows(directory):
    model = streamgen.load(directory / "model")
    assert [name.lower() for name in model.features] == ["temp", "co2"]
    means = {label.lower(): mean.tolist() for label, mean in model.means.items()}
    assert means == {"empty": [21, 1075.375], "busy": [24.875, 1950.25]}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_trains_same_model(tmp_path, variant):
    run_cli_ok(*prepare_training(tmp_path, CSV_VARIANTS[variant]))
    assert_model_fits_rows(tmp_path)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_header_is_found_without_label_column(tmp_path, variant):
    run_cli_ok(*prepare_training(tmp_path, CSV))
    text = CSV_VARIANTS[variant].replace("label", "state").replace("LABEL", "STATE")
    (tmp_path / "new.csv").write_bytes(text.encode())
    predictions = run_cli_score(tmp_path / "model", tmp_path / "new.csv")
    labels = [prediction["prediction"] for prediction in predictions[:4]]
    assert labels == ["empty", "empty", "busy", "busy"]


def test_csv_is_read_from_gzip_and_stdin(tmp_path):
    content = gzip.compress(GERMAN_CSV.encode())
    run_cli_ok(*prepare_training(tmp_path, content, file_name="data.CSV.gz"))
    assert_model_fits_rows(tmp_path)
    assert run_cli_json("evaluate", "-", "--kind", "gda", stdin=GERMAN_CSV)["n"] == 4


def test_empty_cell_is_missing_value(tmp_path):
    run_cli_ok(*prepare_training(tmp_path, "a,b,label\n,1,x\n2,,x\n4,3,x\n"))
    model = streamgen.load(tmp_path / "model")
    assert dict(zip(model.features, model.means["x"], strict=True)) == {"a": 3, "b": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "warm,1,busy\n", "line 6: the field 'temp' is 'warm'"),
        (CSV + "1,inf,busy\n", "line 6: the feature 'co2' is inf"),
        (CSV + "1,busy\n", "line 6: the row has 2 cells"),
        (CSV + "1,5,2,busy\n", "line 6: the row has 4 cells"),
        (CSV + '1,2,"busy\n3,4,busy\n', "line 6: a quote"),
        ("a;b;label\n1,234;2;x\n", "line 2: 'a' is '1,234', whose decimal mark is ambiguous"),
        (
            GERMAN_CSV + "1.234;2;busy\n",
            "line 6: 'temp' is '1.234', whose decimal mark is ambiguous",
        ),
        ("day,t,label\nMon,1,0\nTue,2,1\nTotal:,3,1\n", "line 4: 'Total:' starts a row of totals"),
        ("a,A,label\n1,2,x\n", "two columns"),
        (CSV.split("\n", 1)[1], "no header row of column names was found at the top; name"),
        (CSV.replace("label", "state"), "--label-field"),
        (b"PAR1\x15 and no more", "Parquet"),
        ('[{"temp": 1, "label": "a"},\n{"temp": }]', "line 2: the file is not valid JSON"),
        ('[{"temp": 1, "label": "a"}', "not valid JSON"),
        (CSV + '1,2,"a\n' + "3,4,b\n" * 20 + '5,6,c"\n', "line 6: a quote here and one on line 27"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "gzip"),
        (b"PK\x03\x04", "spreadsheet"),
        ("", "no records"),
    ],
)
def test_invalid_table_is_rejected_with_reason_and_not_saved(tmp_path, content, message):
    assert message in run_cli_error(*prepare_training(tmp_path, content))
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(("mark", "expected"), [(",", 1.234), (".", 1234)])
def test_decimal_option_resolves_ambiguous_number(tmp_path, mark, expected):
    run_cli_ok(*prepare_training(tmp_path, "a;label\n1,234;x\n", "--decimal", mark))
    np.testing.assert_equal(streamgen.load(tmp_path / "model").means["x"], expected)


def test_text_column_is_not_normalized(tmp_path):
    data = tmp_path / "sms.csv"
    data.write_text('Label,Message\nham,"1,000"\nspam,"win, now;\nor ""never"""\n')
    run_cli_ok("train", tmp_path / "model", data)
    model, expected = streamgen.load(tmp_path / "model"), streamgen.SpamFilter()
    expected.learn_many(["1,000", 'win, now;\nor "never"'], [False, True])
    assert model.predict_proba_one("win 1,000") == expected.predict_proba_one("win 1,000")


@pytest.mark.slow
@pytest.mark.parametrize("extra_row", ["", "\n", "r,A,,3,x\n", "r,A,1,2,\n", '"r\n2",A,1,2,x\n'])
def test_long_table_gives_same_result_with_and_without_quotes(tmp_path, extra_row):
    """Blocks without quotes are parsed by pyarrow, and all others row by row."""
    rows = [f"r{i},#A,{i % 7 / 3},{i % 11}e-1,{'xXy'[i % 3]}\n" for i in range(30_000)]
    text = "id,Room,a,b,label\n" + "".join(rows[:20_000]) + extra_row + "".join(rows[20_000:])
    results = []
    for content in (text, text.replace("r0,", '"r0",')):
        (tmp_path / "model").unlink(missing_ok=True)
        run_cli_ok(*prepare_training(tmp_path, content))
        means = streamgen.load(tmp_path / "model").means
        predictions = run_cli_score(tmp_path / "model", tmp_path / "data.csv")
        locations = [(prediction["id"], prediction["line"]) for prediction in predictions]
        results.append((locations, {label: mean.tolist() for label, mean in means.items()}))
    assert results[0] == results[1]
    assert locations[-1] == ("r29999", text.count("\n"))


def build_workbook(**sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


FRAME = pd.read_csv(io.StringIO(CSV))
SHEET = [["Room 4"], [], ["temp", "co2", "label"], *ROWS]
#: By file name, `ROWS` in formats other than CSV.
FILE_CONTENTS = {
    "data.xlsx": build_workbook(about=[["Readings of March"]], readings=SHEET),
    "data.parquet": (
        FRAME.assign(when=pd.Timestamp("2024-01-01")).set_axis([9, 3, 5, 7]).to_parquet()
    ),
    "array.json": FRAME.to_json(orient="records"),
    "indented.json": FRAME.to_json(orient="records", indent=2),
    "objects.json": "\n".join(json.dumps(row, indent=1) for row in FRAME.to_dict("records")),
    "cr.jsonl": FRAME.to_json(orient="records", lines=True).replace("\n", "\r"),
    "powershell.jsonl": FRAME.to_json(orient="records", lines=True).encode("utf-16"),
    "unicode.txt": CSV.replace(",", "\t").encode("utf-16"),
}


@pytest.mark.parametrize("file_name", FILE_CONTENTS)
def test_other_formats_are_read_from_file_and_stdin(tmp_path, file_name):
    content = FILE_CONTENTS[file_name]
    run_cli_ok(*prepare_training(tmp_path, content, file_name=file_name))
    assert_model_fits_rows(tmp_path)
    assert run_cli_json("evaluate", "-", "--kind", "gda", stdin=content)["n"] == 4


def test_workbook_with_two_tables_requires_sheet_option(tmp_path):
    content = build_workbook(old=SHEET[:4], new=SHEET)
    arguments = prepare_training(tmp_path, content, file_name="a.xlsx")
    assert "--sheet" in run_cli_error(*arguments)
    run_cli_ok(*arguments, "--sheet", "new")
    assert_model_fits_rows(tmp_path)


@pytest.mark.parametrize(
    ("label", "encoding", "options"),
    [
        ("belégt €", "cp1252", ()),
        ("belégt €", "utf-8", ()),
        ("занято", "cp1251", ["--encoding=cp1251"]),
    ],
)
def test_non_ascii_label_is_decoded_from_excel_encodings(tmp_path, label, encoding, options):
    run_cli_ok(*prepare_training(tmp_path, CSV.replace("busy", label).encode(encoding), *options))
    assert label in streamgen.load(tmp_path / "model").classes


def test_columns_option_replaces_missing_header(tmp_path):
    content = GERMAN_CSV.split("\n", 1)[1]
    run_cli_ok(*prepare_training(tmp_path, content, "--columns", "temp,co2,label"))
    assert_model_fits_rows(tmp_path)


def test_stray_quotes_in_tsv_lose_no_row(tmp_path):
    texts = [f"message number {n}" for n in range(300)]
    texts[10], texts[200], texts[250] = '"Keep on', 'and so bye"', '"Hi" she said'
    texts[260] = '"a quoted one,\nof two lines"'
    data = tmp_path / "a.tsv"
    data.write_text("label\ttext\n" + "".join(f"ham\t{text}\n" for text in texts))
    assert "learned 300 records" in run_cli_ok("train", tmp_path / "model", data).stdout


def test_skip_bad_skips_and_counts_invalid_rows(tmp_path):
    arguments = prepare_training(tmp_path, CSV + "warm,1,busy\n1,busy\n1,inf,busy\n")
    assert "--skip-bad" in run_cli_error(*arguments)
    assert "skipped 3 bad records" in run_cli_ok(*arguments, "--skip-bad").stderr
    assert_model_fits_rows(tmp_path)
    predictions = run_cli_score(tmp_path / "model", tmp_path / "data.csv", "--skip-bad")
    assert [prediction["line"] for prediction in predictions] == [2, 3, 4, 5]


def test_long_json_array_keeps_line_numbers_across_chunks(tmp_path):
    records = [{"t": n % 9, "note": "x" * (n % 50), "label": "ab"[n % 2]} for n in range(20_000)]
    run_cli_ok(*prepare_training(tmp_path, json.dumps(records, indent=1)))
    predictions = run_cli_score(tmp_path / "model", tmp_path / "data.json")
    assert [prediction["line"] for prediction in predictions] == list(range(2, 100_000, 5))
