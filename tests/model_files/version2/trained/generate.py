"""Write the model files of this directory with the `streamgen train` command of release 0.2.

Usage: python generate.py PATH_OF_THE_STREAMGEN_COMMAND

Between them, the two schemas have every field option, every field type, and a value other than
the default for every key of a field. Released files are never regenerated.
"""

import json
import subprocess
import sys
from pathlib import Path


def build_table_record(index):
    payload = {"level": 1e38 if index == 5 else 2000.0 + index % 4}  # one outlier
    if index >= 57:
        payload["late"] = 100 + index  # too few values to tell whether it is a row number
    if index == 0:
        payload["status"] = 404  # a number first, and a category from the second record on
    else:
        payload["status"] = "ok"
    payload["mode"] = "idle"  # a category, which GDA never activates
    state = "Hot" if index % 2 else "cold"
    return {"ref": f"r{index}", "n": index, "Temp": index % 7, "payload": payload, "state": state}


def train_model(command, name, records, *options):
    lines = "".join(json.dumps(record) + "\n" for record in records)
    path = Path(__file__).with_name(name)
    subprocess.run([command, "train", path, "-", *options], input=lines, text=True, check=True)


def write_models(command):
    records = [build_table_record(index) for index in range(60)]
    records[-1]["payload"]["level"] = 5e12  # the outlier that is pending when the file is saved
    options = "--id-field=ref", "--label-field=state", "--ignore=leak", "--missing=Temp=-9999"
    train_model(command, "table.model", records, "--kind=gda", "--keep-case", *options)
    # With --features, no field becomes a row number, so it is added afterwards.
    train_model(command, "table.model", [], "--features=Temp,payload", "--change-schema")
    messages = [{"Subject": "lunch", "body": "at noon", "label": label} for label in (1, "other")]
    train_model(command, "text.model", messages, "--kind=multinomial-nb")


if __name__ == "__main__":
    write_models(sys.argv[1])
