"""Prints a table's rows as JSON: `python iceberg_scan.py ENDPOINT METADATA_LOCATION`."""

# Only the example installs pyiceberg.
# mypy: disable-error-code="import-not-found"

import json
import os
import sys

from pyiceberg.table import StaticTable

endpoint, location = sys.argv[1:]
store = {
    "s3.endpoint": endpoint,
    "s3.region": os.environ["AWS_REGION"],
    "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
    "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
}
json.dump(StaticTable.from_metadata(location, store).scan().to_arrow().to_pylist(), sys.stdout)
