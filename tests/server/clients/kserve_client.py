"""KServe's Python client, unmodified."""

import asyncio

import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

ARRAYS = {
    "FP32": np.array([[1.5, -2]], np.float32),
    "INT64": np.array([[2**62, -1]]),
    "BOOL": np.array([[True, False]]),
    "BYTES": np.array([["día".encode(), b""]], object),
}


async def over_http(server, request):
    client, url = InferenceRESTClient(RESTConfig(protocol="v2")), f"http://{server.http}"
    health = [client.is_server_live(url), client.is_server_ready(url), client.is_model_ready(url, request.model_name)]
    try:
        return await asyncio.gather(*health), await client.infer(url, request, model_name=request.model_name)
    finally:
        await client.close()


async def over_grpc(server, request):
    async with InferenceGRPCClient(server.grpc) as client:
        health = [client.is_server_live(), client.is_server_ready(), client.is_model_ready(request.model_name)]
        return await asyncio.gather(*health), await client.infer(request)


@pytest.mark.parametrize("call", [over_http, over_grpc])
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("datatype", ARRAYS)
def test_it_checks_the_health_and_infers(server, call, binary, datatype):
    given = InferInput("x", [1, 2], datatype)
    given.set_data_from_numpy(ARRAYS[datatype], binary_data=binary)
    request = InferRequest(datatype, [given], request_id="7", parameters={"binary_data_output": binary})
    health, reply = asyncio.run(call(server, request))
    assert (health, reply.id, reply.model_name) == ([True] * 3, "7", datatype)
    values = [each.encode() if isinstance(each, str) else each for each in reply.outputs[0].as_numpy().ravel()]
    assert values == ARRAYS[datatype].ravel().tolist()


@pytest.mark.parametrize("call", [over_http, over_grpc])
def test_it_is_told_what_is_wrong(server, call):
    with pytest.raises(Exception, match="the model takes FP32"):
        asyncio.run(call(server, InferRequest("FP32", [InferInput("x", [1, 1], "INT32", [1])])))
