"""Which model plays each role."""

from relforge.llm import Client, Ledger
from relforge.settings import ROLES, Settings

PAPER_TEMPERATURES = (0.2, 0.4, 0.6)


class Models:
    """A client for each role and generator instance. Making them checks every provider's name and key."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self.ledger = ledger
        named = settings.role_llms

        def client(role: str, temperature: float | None = None) -> Client:
            model = named.get(role) or named.get(role.partition("-")[0]) or str(settings.llm)
            return Client(model, ledger, settings.llm_timeout, temperature)

        self.clients = {role: client(role) for role in ROLES if role != "generator"}
        for instance in range(settings.instances):
            temperature = PAPER_TEMPERATURES[instance % len(PAPER_TEMPERATURES)] if settings.preset == "paper" else None
            self.clients[generator_role(instance)] = client(generator_role(instance), temperature)


def generator_role(instance: int) -> str:
    return f"generator-{instance + 1}"
