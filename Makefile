VENV := .venv
BIN := $(VENV)/bin
# uv is several times faster than pip, where it is installed.
INSTALL := $(if $(shell command -v uv),uv pip install --python $(VENV),$(BIN)/pip install) --quiet
# The CUDA build of JAX, where there is an NVIDIA driver.
EXTRAS := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),[cuda])
# Pure-Python packages that an image with JAX, Flax, PyTorch and scikit-learn usually lacks.
BUNDLED_PACKAGES := chex ml_collections platformdirs plotly tensorboard toolz
BUNDLE := build/gpu-bundle

.PHONY: demo test pytest lint gpu-bundle

demo: $(VENV)/.installed
	$(BIN)/python -m ana_jax.main --config=configs/quickstart.py

# mypy uses one core for a minute, so the tests start beside it.
test: $(VENV)/.installed-test
	$(MAKE) --jobs=2 lint pytest

pytest: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n auto --maxprocesses=8 --dist=worksteal --durations=5

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

gpu-bundle: $(VENV)/.created
	rm -rf $(BUNDLE)
	$(BIN)/pip download --quiet --no-deps --only-binary=:all: --dest $(BUNDLE)/wheels $(BUNDLED_PACKAGES)
	cp -R ana_jax benchmarks configs $(BUNDLE)
	cp scripts/run_bundle.sh $(BUNDLE)/run.sh
	mkdir -p dist
	tar -czf dist/gpu-bundle.tar.gz --exclude=__pycache__ -C build gpu-bundle

$(VENV)/.created: .python-version
	@scripts/create_venv.sh $(VENV)
	touch $@

$(VENV)/.installed: $(VENV)/.created setup.cfg requirements.txt
	$(INSTALL) --editable '.$(EXTRAS)'
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(INSTALL) --editable '.[test]'
	touch $@
