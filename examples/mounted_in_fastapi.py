"""The whole Runcast app under /assistant of a FastAPI app that has its own users.

Run: python examples/mounted_in_fastapi.py
"""

import os
import secrets
from contextlib import asynccontextmanager
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from fastapi.requests import HTTPConnection

from runcast import Agent, Context
from runcast.server import create_app

# These two stand for your own tables.
ORDERS = {"ada": ["a teapot"], "bob": ["two bicycles"]}
SESSIONS = {secrets.token_urlsafe(): user for user in ORDERS}


def current_user(connection: HTTPConnection) -> str:
    token = connection.headers.get("authorization", "").removeprefix("Bearer ")
    if token not in SESSIONS:
        raise HTTPException(401, "Sign in first.")
    return SESSIONS[token]


def my_orders(context: Context) -> list[str]:
    """List the user's orders."""
    return ORDERS[context.user]


agent = Agent(os.environ.get("RUNCAST_MODEL", "local"), tools=[my_orders])
assistant = create_app(agent, auth=current_user)


@asynccontextmanager
async def lifespan(app):
    async with assistant.host:  # A mounted app gets no lifespan of its own.
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/assistant", assistant)


@app.get("/orders")
def orders(user: Annotated[str, Depends(current_user)]):
    return ORDERS[user]


if __name__ == "__main__":
    for token, user in SESSIONS.items():
        print(f"{user}: Bearer {token}", flush=True)
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", 8000)))
