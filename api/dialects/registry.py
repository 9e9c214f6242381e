"""The dialects that the server speaks. A new one is a folder with a `DIALECT`, listed here."""

from api.dialects.chat import routes as chat
from api.dialects.completions import routes as completions
from api.dialects.embeddings import routes as embeddings
from api.dialects.messages import routes as messages
from api.dialects.ollama import routes as ollama
from api.dialects.rerank import routes as rerank
from api.dialects.responses import routes as responses

DIALECTS = [
    chat.DIALECT,
    responses.DIALECT,
    messages.DIALECT,
    completions.DIALECT,
    embeddings.DIALECT,
    rerank.DIALECT,
    ollama.DIALECT,
]

BATCH_ENDPOINTS = {dialect.batch.url: dialect.batch for dialect in DIALECTS if dialect.batch}
