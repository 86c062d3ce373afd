"""What one would write in place of `semel send`, with no checks or retries: `python send_rows.py NS/SINK FILE`."""

import os
import sys
from itertools import islice
from pathlib import Path

import httpx

BATCH_ROWS = 1000

namespace, name = sys.argv[1].split("/")
url = f"{os.environ['SEMEL_SINK_URL']}/v1/namespaces/{namespace}/sinks/{name}/batches"
headers = {"Authorization": f"Bearer {os.environ['SEMEL_SINK_TOKEN']}"}
with httpx.Client(headers=headers, trust_env=False) as client, Path(sys.argv[2]).open("rb") as rows:
    while batch := b"".join(islice(rows, BATCH_ROWS)):
        client.post(url, content=batch).raise_for_status()
