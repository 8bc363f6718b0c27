"""Vulkan and the CPU agree on random graphs. `make test-full` tries more of them."""

from differential.random_graph import RandomGraph
from differential.test_random_graphs import agree
from graphs import run
from on_vulkan import keep_context, on_vulkan, validated  # noqa: F401


def disagreements(seeds):
    for seed in seeds:
        case = RandomGraph(seed)
        session = on_vulkan(case.model())
        keep_context(session)
        if not agree(session.run(None, case.feeds), run(case.model(), case.feeds)):
            yield seed


def test_random_graphs_agree():
    assert list(disagreements(range(40))) == []
