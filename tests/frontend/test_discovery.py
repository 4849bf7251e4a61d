import pytest

from ferrule import ModelError, UnsupportedError, import_model, rewriting
from ferrule.frontend import ConverterMap
from frontend.toy import Toy, model, node, offering, plugin, run


def fail():
    raise RuntimeError("no luck")


def built_for(version):
    module = offering(Toy("other"))
    module.FERRULE_API = version
    return module


def twin_rewrites():
    rewrites = rewriting.Rewrites()
    for function in ("exp", "log"):
        rewrites.add(rewriting.node(function))(fail)
    return rewrites


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (ImportError("no framework"), "ImportError: no framework"),
        (plugin(ferrule_frontends=fail), "RuntimeError: no luck"),
        (plugin(ferrule_misspelt=lambda: None), "ferrule_misspelt"),
        (plugin(ferrule_converters=lambda wrong_name: wrong_name), "wrong_name"),
        (SystemExit(3), "SystemExit: 3"),
        (built_for(2), "plugin API 2, and this Ferrule has API 1; upgrade Ferrule"),
        (built_for(0), "upgrade the plugin"),
        (offering(Toy()), "a frontend called 'toy', as ferrule-toy does"),
        (offering(Toy("twin"), Toy("twin")), "two frontends called 'twin'"),
        (offering(Toy), "not an instance of a `Frontend`"),
        (plugin(ferrule_rewrites=lambda: [fail]), "does not return a `Rewrites`"),
        (plugin(ferrule_rewrites=twin_rewrites), "two rewrites called 'fail'"),
    ],
)
@pytest.mark.parametrize("name", ["earlier", "unsorted"])
def test_a_broken_plugin_is_reported_and_the_others_work(install, broken, reason, name):
    plugins = install(toy=offering(Toy()), **{name: broken})
    failures = {item.distribution: item.failure for item in plugins.all}
    assert failures.pop("ferrule-toy") is None
    assert reason in failures[f"ferrule-{name}"]
    assert run(import_model(b"TOY"), x=[1]) == {"y": [-1]}
    with pytest.raises(ModelError, match=f"ferrule-{name} failed to load"):
        import_model(b"something else")
    with pytest.raises(UnsupportedError, match=f"(?s)Warp.*ferrule-{name} failed to load"):
        import_model(model(node("Warp", "x", "y")))


def test_each_frontend_belongs_to_its_own_plugin(install):
    plugins = install(b=offering(Toy("two"), Toy("three")), a=offering(Toy("one")), c=plugin())
    owners = {name: plugins.distribution_of(item) for name, item in plugins.frontends.items()}
    assert owners == {"one": "ferrule-a", "two": "ferrule-b", "three": "ferrule-b"}


def test_a_plugin_adds_to_another_frontend_and_overrides_it(install):
    added = ConverterMap()
    added.add("Warp", "Neg")(lambda x: x * 10)
    extra = plugin(ferrule_converters=lambda frontend: added if frontend == "toy" else None)
    install(toy=offering(Toy(), Toy("other")), extra=extra)
    source = model(node("Warp", "x", "a"), node("Neg", "a", "b"), node("Add", "b x", "y"))
    assert run(import_model(source, frontend="toy"), x=[1]) == {"y": [101]}
    with pytest.raises(UnsupportedError, match="Warp"):
        import_model(source, frontend="other")


def test_a_failure_to_give_converters_is_reported(install):
    install(toy=offering(Toy()), extra=plugin(ferrule_converters=fail))
    with pytest.warns(RuntimeWarning, match=r"ferrule-extra adds no converters to toy.*no luck"):
        assert run(import_model(b"TOY"), x=[1]) == {"y": [-1]}


def test_two_plugins_add_one_operator(install):
    def adding(factor):
        added = ConverterMap()
        added.add("Neg")(lambda x: x * factor)
        return plugin(ferrule_converters=lambda: added)

    install(toy=offering(Toy()), a=adding(2), b=adding(3))
    with pytest.warns(RuntimeWarning, match=r"ferrule-b .*: ferrule-a already adds one for 'Neg'"):
        assert run(import_model(b"TOY"), x=[1]) == {"y": [2]}


def test_a_frontend_that_fails_to_recognise_does_not_take_down_the_rest(install):
    clumsy = Toy("clumsy")
    clumsy.recognizes = lambda _: fail()
    install(toy=offering(Toy()), clumsy=offering(clumsy))
    assert run(import_model(b"TOY"), x=[1]) == {"y": [-1]}


def test_a_readers_crash_is_a_model_error(install):
    clumsy = Toy()
    clumsy.read = lambda *_: fail()
    install(toy=offering(clumsy))
    with pytest.raises(ModelError, match=r"cannot read the model.*no luck"):
        import_model(b"TOY")
