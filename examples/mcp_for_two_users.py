"""A FastAPI application's operations, served over MCP to two users with their own tokens.

Starts a server on loopback, then connects as each user. Requires fastapi, and the mcp and openapi extras.
"""

import socket
import threading
import time
from typing import Annotated

import httpx2
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from toolkit import Dispatcher
from toolkit.mcp import connect, mcp_server
from toolkit.openapi import openapi_tools

# The application, which is independent of MCP

# Replace with your authentication.
USERS_BY_TOKEN = {"token-of-customer": "customer", "token-of-clerk": "clerk"}
ORDERS = [
    {"number": 7, "owner": "customer", "status": "paid"},
    {"number": 8, "owner": "clerk", "status": "paid"},
]
app = FastAPI()


def get_current_user(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if credentials.credentials not in USERS_BY_TOKEN:
        raise HTTPException(401)
    return USERS_BY_TOKEN[credentials.credentials]


@app.get("/orders", operation_id="list_orders")
def list_orders(user: Annotated[str, Depends(get_current_user)]):
    """List your own orders."""
    return [order for order in ORDERS if order["owner"] == user]


@app.post("/orders/{number}/ship", operation_id="ship_order")
def ship_order(number: int, user: Annotated[str, Depends(get_current_user)]):
    """Mark an order as shipped."""
    if user != "clerk":
        raise HTTPException(403)
    return {"number": number, "status": "shipped"}


# The MCP server


class TokenVerifier:
    """The MCP server accepts the application's tokens. `subject` identifies the caller."""

    async def verify_token(self, token: str) -> AccessToken | None:
        if token not in USERS_BY_TOKEN:
            return None
        return AccessToken(token=token, client_id="shop", subject=USERS_BY_TOKEN[token], scopes=[])


def create_context(request) -> dict:
    token = get_access_token()
    return {"user": token.subject, "token": token.token}


def create_auth_headers(context) -> dict:
    return {"Authorization": f"Bearer {context['token']}"}


def run_server(port: int) -> None:
    tools = openapi_tools(
        app.openapi(),
        httpx2.AsyncClient(base_url="http://localhost", transport=httpx2.ASGITransport(app)),
        include=["list_orders", "ship_order"],
        headers=create_auth_headers,
        overrides={"ship_order": {"allow": lambda user: user == "clerk"}},
    )
    auth = AuthSettings(issuer_url="http://localhost", resource_server_url=None)
    mcp_server(tools, name="shop", context=create_context).serve(
        port, auth=auth, token_verifier=TokenVerifier()
    )


# One client for each user


def start_server() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = threading.Thread(target=run_server, args=[port], daemon=True)
    server.start()
    while server.is_alive():
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.05)
    return f"http://127.0.0.1:{port}/mcp"


print("Offline: no model is involved.")
url = start_server()
for token, user in USERS_BY_TOKEN.items():
    context = {"token": token}
    with connect(url, headers=create_auth_headers, context=context, untrusted=False) as tools:
        block = {"type": "tool_use", "id": "toolu_1", "name": "list_orders", "input": {}}
        [result] = Dispatcher(tools).dispatch(block, context=context)["content"]
        print(f"The {user} is offered {[tool.name for tool in tools]}, and has {result['content']}")
