"""The API that clients call."""

from api import health, models, tokens
from api.batches import routes as batches
from api.chat import routes as chat
from api.completions import routes as completions
from api.embeddings import routes as embeddings
from api.files import routes as files
from api.messages import routes as messages
from api.responses import routes as responses

ROUTERS = [
    chat.router,
    responses.router,
    messages.router,
    completions.router,
    embeddings.router,
    files.router,
    batches.router,
    tokens.router,
    models.router,
    health.router,
]
