"""`frozen` is held against the standard library's frozen dataclasses."""

import dataclasses
import inspect
import pickle
from dataclasses import field

import pytest

from ferrule.frozen import frozen
from ferrule.ir import Origin


def classes(decorator):
    @decorator
    class Base:
        a: float
        b: tuple = field(default_factory=tuple)
        note: str = field(default="", compare=False, repr=False)

    @decorator
    class Derived(Base):
        c: int = 3

        def __post_init__(self):
            object.__setattr__(self, "c", abs(self.c))

    @decorator
    class Twin(Base):
        pass

    return Base, Derived, Twin


def outcomes(decorator):
    base, derived, twin = classes(decorator)
    nan = float("nan")
    items = [base(1), base(1.0, note="x"), base(nan), base(nan), base(a=1, b=(2,)), twin(1)]
    items += [derived(1, c=-4), derived(1, (), "", 4), dataclasses.replace(derived(2), a=1)]
    return (
        [repr(item) for item in items],
        [[a == b for a in items] for b in items],
        len(set(items)),
        [vars(item) for item in items[4:]],
        list(inspect.signature(derived).parameters),
        derived.__match_args__,
    )


def test_it_does_what_a_frozen_dataclass_does():
    assert outcomes(frozen) == outcomes(dataclasses.dataclass(frozen=True))


def test_instances_never_change():
    item = classes(frozen)[1](1)
    with pytest.raises(dataclasses.FrozenInstanceError, match="'a'"):
        item.a = 2
    with pytest.raises(dataclasses.FrozenInstanceError, match="'c'"):
        del item.c


def test_a_plain_subclass_may_set_attributes_of_its_own_only():
    item = type("Plain", (classes(frozen)[0],), {})(1)
    item.extra = 2
    assert item.extra == 2
    with pytest.raises(dataclasses.FrozenInstanceError, match="'a'"):
        item.a = 2


def test_a_frozen_dataclass_may_derive_from_it():
    @dataclasses.dataclass(frozen=True)
    class Theirs(classes(frozen)[0]):
        d: int = 4

    assert dataclasses.astuple(Theirs(1).__replace__(d=5)) == (1, (), "", 5)


def test_a_wrong_call_names_the_class():
    with pytest.raises(TypeError, match=r"Base.__init__\(\) missing .* 'a'"):
        classes(frozen)[0]()


def test_instances_are_pickled():
    assert pickle.loads(pickle.dumps(Origin("a", "Add"))) == Origin("a", "Add")
