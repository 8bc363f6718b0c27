"""The server that one would otherwise write: FastAPI around ONNX Runtime. It takes and gives the same bodies."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

from bench.engines import REFERENCE
from bench.service.harness import open_session

DTYPES = {"FP32": np.float32, "INT64": np.int64}
session = open_session(REFERENCE, Path(os.environ["PEER_MODEL"]), int(os.environ["PEER_THREADS"]))
in_thread = os.environ["PEER_STYLE"] == "threads"


def answer(body: bytes) -> Any:
    request = json.loads(body)
    feeds = {x["name"]: np.array(x["data"], DTYPES[x["datatype"]]).reshape(x["shape"]) for x in request["inputs"]}
    result = session.run(None, feeds)[0]
    output = {"name": "y", "datatype": "FP32", "shape": result.shape}
    if "parameters" not in request:
        return Response(json.dumps({"outputs": [output | {"data": result.ravel().tolist()}]}))
    head = json.dumps({"outputs": [output | {"parameters": {"binary_data_size": result.nbytes}}]}).encode()
    return Response(head + result.tobytes(), headers={"Inference-Header-Content-Length": str(len(head))})


async def infer(request: Request) -> Response:
    body = await request.body()
    return await run_in_threadpool(answer, body) if in_thread else answer(body)


app = FastAPI()
app.post("/v2/models/model/infer")(infer)
app.get("/v2/health/ready")(lambda: {"ready": True})
