from relforge.evals.bench.method import Method


class InContext(Method):
    pass


class Rules(Method):
    pass


class SingleShot(Method):
    pass
