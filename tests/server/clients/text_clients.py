"""The clients of OpenAI, Cohere and TEI, and LangChain, unmodified. `make test-server` names this file."""

import asyncio

import cohere
import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from langchain_cohere import CohereRerank
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

from server.harness import Server
from text.folders import TEXTS, assert_near, classifier_files, embedder_files, logits, means, sigmoid, unit, write

KEY, QUERY = "secret", "a bill"
RANKING = np.argsort(-logits(QUERY, TEXTS)).tolist()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    write(folder / "embedder", embedder_files())
    write(folder / "reranker", classifier_files("score"))
    with Server("--model-repository", folder, env={"WHIMBREL_TOKEN": KEY}) as server:
        yield f"http://{server.http}"


def test_openai(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
    assert [model.id for model in client.models.list()] == ["embedder", "reranker"]
    assert client.models.retrieve("embedder").id == "embedder"
    assert_near(
        [item.embedding for item in client.embeddings.create(model="embedder", input=TEXTS).data], unit(means(TEXTS))
    )
    waiting = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY).embeddings.create(
        model="embedder", input="a", dimensions=4
    )
    assert_near(asyncio.run(waiting).data[0].embedding, unit(means(["a"])[0, :4]))
    with pytest.raises(openai.NotFoundError, match="unknown model 'other'"):
        client.embeddings.create(model="other", input="a")
    with pytest.raises(openai.BadRequestError, match="another tokenizer's"):
        client.embeddings.create(model="embedder", input=[[15339, 1917]])
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_cohere(url, kind):
    results = kind(KEY, base_url=url).rerank(model="reranker", query=QUERY, documents=TEXTS, top_n=3).results
    assert [result.index for result in results] == RANKING[:3]
    assert_near([result.relevance_score for result in results], sigmoid(logits(QUERY, TEXTS))[RANKING[:3]])
    with pytest.raises(cohere.UnauthorizedError):
        kind("wrong", base_url=url).rerank(model="reranker", query=QUERY, documents=TEXTS)


def test_hugging_faces_client_for_tei(url):
    assert_near(InferenceClient(f"{url}/embed", token=KEY).feature_extraction(TEXTS[1]), unit(means(TEXTS[1:2])))


def test_langchain(url):
    embeddings = OpenAIEmbeddings(model="embedder", base_url=f"{url}/v1", api_key=KEY, check_embedding_ctx_length=False)
    found = InMemoryVectorStore.from_texts(TEXTS, embeddings).similarity_search(TEXTS[1], k=len(TEXTS))
    assert found[0].page_content == TEXTS[1]
    best = CohereRerank(model="reranker", base_url=url, cohere_api_key=KEY).compress_documents(found, QUERY)
    assert [document.page_content for document in best] == [TEXTS[index] for index in RANKING[:3]]
