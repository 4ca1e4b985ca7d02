"""A small shop with planted signals, and a chat about it that a test can type into."""

import io
import json
from contextlib import redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml

from relforge.chat.conversation import Conversation
from relforge.chat.saved import Origin, locate, restore
from relforge.chat.session import Session
from relforge.cli.chat_screen import Terminal
from relforge.cli.console import out
from relforge.llm import Client, Ledger

CHURN = "COUNT(orders.*, 0, 30, days) = 0 FOR EACH customers WHERE COUNT(orders.*, -30, 0, days) > 0"
LAST_NOTE = (
    "SELECT max((substr(r.note, {}, 1) = 'q')::INT) AS {} FROM "
    "(SELECT o.note FROM orders o WHERE o.customer = entity.id ORDER BY o.placed DESC LIMIT 1) r"
)
RETURNED, COMPLAINED = LAST_NOTE.format(7, "returned_last"), LAST_NOTE.format(8, "complained_last")
HOSTILE = "\x1b]0;title\x07[bold]=cmd()"
SCHEMA = {
    "customers": {"primary_key": ["id"]},
    "orders": {
        "primary_key": ["id"],
        "time": "placed",
        "foreign_keys": [{"columns": ["customer"], "references": "customers"}],
    },
}


def write(folder):
    """Customers buy in spells. One of two letters inside a note marks a spell's last order. CANARY is rare text."""
    random, orders = np.random.default_rng(0), []
    for customer in range(17800, 17900):
        day = random.uniform(0, 30)
        while day < 300:
            is_last = random.random() < 0.2
            letters = random.choice(["qz", "zq"]) if is_last else "zz"
            orders.append((customer, day, f"n {random.integers(10**3, 10**4)}{letters}"))
            day += random.uniform(60, 80) if is_last else random.uniform(5, 20)
    frame = pd.DataFrame(orders, columns=["customer", "placed", "note"]).rename_axis("id").reset_index()
    frame["placed"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(frame["placed"], unit="D").dt.round("min")
    frame["status"] = np.where(frame["note"].str.contains("q") & (random.random(len(frame)) < 0.2), "returned", "sent")
    frame.loc[:2, "status"] = "CANARY"
    customers = pd.DataFrame({"id": range(17800, 17900), "age": random.integers(18, 80, 100)})
    customers["name"] = [HOSTILE, *(f"CANARY {number}" for number in range(99))]
    folder.mkdir()
    frame.to_parquet(folder / "orders.parquet")
    customers.to_parquet(folder / "customers.parquet")
    (folder / "schema.yaml").write_text(yaml.safe_dump({"tables": SCHEMA}))
    return folder


@dataclass
class Turn:
    screen: str
    questions: list[str]
    requests: list

    @property
    def results(self):
        """What the chat's model was sent of this turn's tools."""
        messages = self.requests[-1].messages
        asked = max(i for i, message in enumerate(messages) if message["role"] == "user")
        return "\n".join(message["text"] for message in messages[asked:] if message["role"] == "tool")

    @property
    def sent(self):
        return json.dumps([request.body for request in self.requests])


class Chat:
    """The real conversation and screen, without the prompt."""

    def __init__(self, source, server=None, name="test", **settings):
        folder = locate(name)
        saved = restore(folder, {"rounds": 1, "instances": 1} | settings)
        client = saved.settings.llm and Client(saved.settings.llm, Ledger(folder / "unused"), 60)
        self.session, self.server = Session(folder, saved, source and Origin(source=str(source))), server
        self.conversation = Conversation(self.session, Terminal(), client)
        self.conversation.open()

    def say(self, line, consent="y"):
        requests = self.server.requests if self.server else []
        before, questions = len(requests), []

        def answer(question):
            questions.append(str(question))
            return consent

        with (
            redirect_stdout(io.StringIO()) as screen,
            patch.object(out, "input", answer),
            patch.object(out, "_width", 300),
        ):
            self.conversation.handle(line)
        assert "hit a bug" not in screen.getvalue(), (self.session.folder / "error.log").read_text()
        return Turn(screen.getvalue(), questions, requests[before:])
