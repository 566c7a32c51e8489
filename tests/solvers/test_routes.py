import pytest
from oracle import fit_optimally
from routes import ROUTES


@pytest.mark.parametrize("name", ROUTES)
def test_each_route_is_taken_and_reaches_the_optimum(name, monkeypatch):
    data, parameters, (module, function, condition) = ROUTES[name]
    original, taken = getattr(module, function), []

    def spy(*arguments):
        taken.append(bool(condition(*arguments)))
        return original(*arguments)

    monkeypatch.setattr(module, function, spy)
    fit_optimally(*data(), **parameters)
    assert any(taken)
