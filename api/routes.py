"""The API that clients call."""

from api import health, models, tokens
from api.chat import routes as chat
from api.completions import routes as completions
from api.embeddings import routes as embeddings
from api.messages import routes as messages
from api.responses import routes as responses

ROUTERS = [
    chat.router,
    responses.router,
    messages.router,
    completions.router,
    embeddings.router,
    tokens.router,
    models.router,
    health.router,
]
