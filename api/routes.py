"""The API that clients call."""

from api.batches import routes as batches
from api.dialects import models, tokenize
from api.dialects.chat import routes as chat
from api.dialects.completions import routes as completions
from api.dialects.embeddings import routes as embeddings
from api.dialects.messages import routes as messages
from api.dialects.responses import routes as responses
from api.files import routes as files
from api.monitor import health

ROUTERS = [
    chat.router,
    responses.router,
    messages.router,
    completions.router,
    embeddings.router,
    files.router,
    batches.router,
    tokenize.router,
    models.router,
    health.router,
]
