"""The API that clients call."""

from api import health, models
from api.chat import routes as chat

ROUTERS = [chat.router, models.router, health.router]
