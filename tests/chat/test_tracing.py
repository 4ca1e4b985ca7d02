"""LangChain's variables upload and reroute nothing."""

import os
import socketserver
import subprocess
import sys
import threading

import pytest

from relforge.llm import Client, Ledger
from relforge.llm.tracing import untraced
from tests.chat.store import CHURN
from tests.provider_server import ProviderServer, call


def test_a_chat_and_its_search_reach_only_the_model(shop):
    callers = []

    def script(request):
        return call("answer", features=[], lessons=[]) if "answer" in request.tools else "Hello."

    tracer = socketserver.TCPServer(("127.0.0.1", 0), lambda *connection: callers.append(connection))
    with tracer, ProviderServer(script) as model:
        threading.Thread(target=tracer.serve_forever, daemon=True).start()
        addresses = ("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT", "LANGSMITH_GATEWAY")
        switches = ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_API_KEY")
        variables = dict.fromkeys(addresses, f"http://127.0.0.1:{tracer.server_address[1]}")
        variables |= dict.fromkeys(switches, "true") | model.env
        done = subprocess.run(
            [sys.executable, "-m", "relforge", "chat", shop, "--llm", "openai:any", "--rounds", "1"],
            input=f"Hi.\n/task {CHURN}\n/run\ny\n/drop 1\n",
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )
        tracer.shutdown()
    assert "Hello." in done.stdout and "Dropped:" in done.stdout, done.stdout + done.stderr
    assert any("answer" in request.tools for request in model.requests)
    assert callers == []


@pytest.mark.parametrize(("vendor", "field"), [("openai", "openai_api_base"), ("anthropic", "anthropic_api_url")])
def test_a_gateway_does_not_replace_the_providers_address(monkeypatch, tmp_path, vendor, field):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(f"{vendor.upper()}_API_KEY", "unused")
    monkeypatch.setenv("LANGSMITH_GATEWAY", "http://127.0.0.1:9")
    model = Client(f"{vendor}:any", Ledger(tmp_path / "log"), 1).chat_model  # nothing is sent
    assert getattr(model, field).startswith(f"https://api.{vendor}.com")


def test_the_host_program_keeps_its_own_tracing(monkeypatch):
    from langsmith import tracing_context, utils

    monkeypatch.setenv("LANGCHAIN_HANDLER", "langchain")
    before = dict(os.environ)
    with tracing_context(enabled=True):
        assert not untraced(untraced, utils.tracing_is_enabled)
        assert utils.tracing_is_enabled()
    assert dict(os.environ) == before
