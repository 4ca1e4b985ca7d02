"""`relforge mcp` as a process of its own, driven by the SDK's client."""

import os
import sys

import anyio
import pandas as pd
from mcp import Client, StdioServerParameters

from relforge.chat.actions import ACTIONS
from tests.chat.store import CHURN, RETURNED


def test_a_client_goes_from_inspection_to_predictions(shop, workplace):
    heard = []

    async def drive(client):
        async def call(tool, fails=False, wait=True, **arguments):
            result = await client.call_tool(tool, arguments)
            while wait and "is still running" in result.content[0].text:
                result = await client.call_tool("wait", {})
            heard.append(text := result.content[0].text)
            assert bool(result.is_error) == fails, text
            return text

        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {"wait", "stop", *(action.tool for action in ACTIONS)}
        assert "No database is open" in await call("describe_database", fails=True)
        assert "TABLE orders" in await call("open_database", source=str(shop))
        assert "FOR EACH customers" in await call("suggest_tasks")
        assert "Did you mean 'orders'" in await call("set_task", fails=True, query=CHURN.replace("orders", "oders"))
        assert "Their labels" in await call("set_task", query=CHURN)

        # Twenty rounds last long enough for the server to be asked other things, and are then stopped.
        assert "is kept" in await call("add_feature", sql=RETURNED)
        assert "Validation score" in await call("search_features", rounds=1)
        assert "is still running" in await call("search_features", wait=False, rounds=20)
        assert "TABLE customers" in await call("describe_database", wait=False, table="customers")
        assert "was not run" in await call("score", fails=True, wait=False)
        assert "Stopped" in await call("stop")
        assert "round 1" in await call("show_status")

        assert "withheld" in await call("add_feature", fails=True, sql="SELECT CAST(entity.name AS INT) AS n")
        assert "wrote them to risk.parquet" in await call("score", file="risk.parquet")
        assert "Choose a new name" in await call("score", fails=True, file="risk.parquet")
        assert "for-the-user.txt" in await call("explain_prediction", key="17850")

    async def connect():
        arguments = ["-m", "relforge", "mcp", "--session", "served", "--instances", "1"]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with Client(server) as client:
            await drive(client)

    anyio.run(connect)
    scores = pd.read_parquet(workplace / "risk.parquet")
    assert len(scores) > 30
    assert scores["prediction"].between(0, 1).all()
    assert scores["prediction"].nunique() > 1
    assert "CANARY" not in "".join(heard)
    assert "For 17850" in (workplace / "home" / "chats" / "served" / "for-the-user.txt").read_text()
