"""Registration, and the settings that it declares."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ana_jax
from ana_jax import Setting, UserError, presets
from ana_jax.config import flatten_config, get_default_config, updated, validate_config
from ana_jax.experiments.naming import get_default_workdir

CONFIG_FILE = """
import ana_jax
from ana_jax import presets

@ana_jax.register_loss("extra", defaults={{"weight": {weight}}})
class ExtraLoss(ana_jax.Term):
    pass

def get_config():
    return presets.load("mnist_vae")
"""


@pytest.mark.parametrize(
    ("register", "name", "defaults", "cause"),
    [
        (ana_jax.register_loss, "analogy", None, "'analogy' is already registered by AnalogyLoss"),
        (ana_jax.register_architecture, "dcgan", None, "'dcgan' is already registered"),
        (ana_jax.register_dataset, "mnist", None, "'mnist' is already registered"),
        (ana_jax.register_metric, "subspace", None, "'subspace' is already registered"),
        (ana_jax.register_metric, "mig", None, "'mig' is reserved"),
        (ana_jax.register_loss, "My Loss", None, "lowercase letters"),
        (ana_jax.register_loss, ana_jax.Term, None, r'as in @register_loss\("my_loss"\)'),
        (ana_jax.register_loss, "train", {"weight": 1.0}, "section 'train' is reserved"),
        (ana_jax.register_loss, "vae", {"beta": 1.0}, "vae.beta is already declared by VAE"),
        (ana_jax.register_loss, "extra", {"size": None}, r"extra.size .*Setting\(None, dtype"),
        (ana_jax.register_loss, "extra", {"size": Setting(0, minimum=1)}, "at least 1, not 0"),
    ],
)
def test_invalid_registration_is_refused(register, name, defaults, cause):
    before = get_default_config()
    with pytest.raises(UserError, match=cause):
        register(name, defaults)(ana_jax.Term)
    assert get_default_config() == before


def test_component_of_wrong_type_is_refused():
    ana_jax.register_loss("function")(lambda context: 0)
    with pytest.raises(UserError, match="'function', must be a subclass of Term"):
        validate_config(get_default_config())


def test_config_file_can_be_reloaded_but_not_duplicated(tmp_path):
    for weight in 0.5, 2.0:
        (tmp_path / "first.py").write_text(CONFIG_FILE.format(weight=weight))
        assert presets.load(str(tmp_path / "first.py")).extra.weight == weight
    (tmp_path / "second.py").write_text(CONFIG_FILE.format(weight=1.0))
    with pytest.raises(UserError, match=r"second.py, line 5: .*by ExtraLoss in .*first.py"):
        presets.load(str(tmp_path / "second.py"))


def test_default_workdir_depends_only_on_components_in_use(tmp_path):
    def get_workdir(default_weight):
        (tmp_path / "run.py").write_text(CONFIG_FILE.format(weight=default_weight))
        return get_default_workdir("run", presets.load(str(tmp_path / "run.py")))

    unregistered = get_default_workdir("run", presets.load("mnist_vae"))
    ana_jax.register_metric("unused", {"size": 3})(len)
    assert get_workdir(0.0) == unregistered
    assert len({unregistered, get_workdir(0.5), get_workdir(-0.5)}) == 3


SCALARS = (
    st.booleans(),
    st.integers(-(10**9), 10**9),
    st.floats(-1e30, 1e30),
    st.text("abc", min_size=1),
)


@given(st.one_of(*SCALARS, *(st.lists(scalar, min_size=1).map(tuple) for scalar in SCALARS)))
def test_value_survives_flag_text_and_json(value):
    setting = Setting(value)
    assert setting.parse_value("key", str(value)) == value
    assert setting.parse_value("key", json.loads(json.dumps(value))) == value


def test_config_is_locked_and_typed():
    config = updated(presets.load("mnist_vae"), {"pairs.codes": "2,1", "train.steps": "None"})
    assert flatten_config(config)["pairs.codes"] == (2, 1)
    with pytest.raises(TypeError):
        config.train.steps = "many"
    with pytest.raises(AttributeError):
        config.train.step = 1
