"""Embeds sentences on replicas with Ray Serve: python serve_replicas.py SENTENCE..."""

import asyncio
import sys
from typing import Any

import ray
from embedder import Embedder
from ray import serve

import whimbrel


class Replica:
    def __init__(self, stored: Any) -> None:
        embedder = ray.get(stored)
        self.batcher = whimbrel.MicroBatcher(lambda texts: embedder(texts).tolist())

    async def __call__(self, text: str) -> Any:
        return await self.batcher.run_async(text)


def start(embedder: Embedder, replicas: int = 2) -> Any:
    """A handle that spreads calls over the replicas."""
    serve.start(proxy_location="Disabled")
    deployment = serve.deployment(Replica, num_replicas=replicas, max_ongoing_requests=32)
    return serve.run(deployment.bind(ray.put(embedder)), route_prefix=None)


async def embed(handle: Any, text: str, retries: int = 5) -> Any:
    """Ray replaces a replica that dies, but fails the calls that it had. Embedding is safe to repeat."""
    try:
        return await handle.remote(text)
    except ray.exceptions.RayActorError:
        if retries == 0:
            raise
        return await embed(handle, text, retries - 1)


async def show(handle: Any, texts: list[str]) -> None:
    for text, vector in zip(texts, await asyncio.gather(*(embed(handle, text) for text in texts)), strict=True):
        print(text, vector[:4])


if __name__ == "__main__":
    asyncio.run(show(start(Embedder()), sys.argv[1:]))
