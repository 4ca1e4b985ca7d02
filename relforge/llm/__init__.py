"""The only code that talks to providers. Importing it loads neither LangChain nor a provider's library."""

from relforge.llm.client import Client, Tool
from relforge.llm.ledger import BudgetSpent, Ledger
from relforge.llm.replies import UnusableReply

__all__ = ["BudgetSpent", "Client", "Ledger", "Tool", "UnusableReply"]
