"""AnaVAE and AnaGAN in PyTorch: the peer for timing, and the reference for gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ana_jax.methods import ModelSpec
from ana_jax.networks import DROPOUT_RATE
from ana_jax.networks.builtin_architectures import ConvArchitecture
from benchmarks.torch_networks import ConvEncoder, ConvGenerator

Tensors = dict[str, Tensor]


class TorchPeer:
    """One model and its optimizers.

    Args:
        spec: A VAE or a GAN with the "mnist" or the "dcgan" architecture.
        device: A PyTorch device type.
        is_tuned: Whether to make one joint update from one generator pass, with channels-last
            layers and fused Adam. Otherwise the analogical loss has a separate optimizer step.
        uses_bfloat16: Whether to autocast to bfloat16.
    """

    def __init__(
        self,
        spec: ModelSpec,
        device: str = "cpu",
        is_tuned: bool = True,
        uses_bfloat16: bool = False,
    ) -> None:
        assert isinstance(spec.architecture, ConvArchitecture)
        config, sizes, code_size = spec.config, spec.architecture.config, spec.code_size
        self.spec, self.device, self.is_gan = spec, device, config.model.base == "gan"
        self.is_tuned, self.uses_bfloat16 = is_tuned, uses_bfloat16
        self.networks: dict[str, Any] = {
            "generator": ConvGenerator(sizes, spec.latent_size),
            "encoder": ConvEncoder(sizes, spec.channels, code_size * (1 if self.is_gan else 2)),
            "relation": ConvEncoder(sizes, 2 * spec.channels, code_size, channel_multiplier=0.5),
        }
        if self.is_gan:
            self.networks["critic"] = ConvEncoder(sizes, spec.channels, 1, is_per_sample=True)
        # `compile_networks` replaces these two.
        self._apply_critic: Any = self.networks.get("critic")
        self._compute_step_losses = self.compute_losses
        self._memory_format = torch.channels_last if is_tuned else torch.contiguous_format
        self.optimizers = {}
        for name, network in self.networks.items():
            network.to(device, memory_format=self._memory_format)
            is_gan_encoder = self.is_gan and name == "encoder"
            self.optimizers[name] = torch.optim.Adam(
                network.parameters(),
                config.gan.encoder_learning_rate if is_gan_encoder else config.train.learning_rate,
                (config.train.adam_b1, config.train.adam_b2),
                fused=is_tuned or None,
                capturable=is_tuned and device == "cuda",
            )
        pair_indices = torch.arange(code_size * config.analogy.pairs_per_code, device=device)
        self._shifted_codes = pair_indices % code_size
        self._shift_signs = 1 - 2 * (pair_indices // code_size % 2)
        self._shift_directions = functional.one_hot(self._shifted_codes, spec.latent_size).float()

    def compile_networks(self) -> None:
        """Compiles all but the gradient penalty, because torch.compile has no double backward."""
        if self.is_gan:
            self._apply_critic = torch.compile(self.networks["critic"], dynamic=False)
            for name in self.networks.keys() - {"critic"}:
                self.networks[name].compile(dynamic=False)
        else:
            self._compute_step_losses = torch.compile(self.compute_losses, dynamic=False)

    def sample_random_inputs(self) -> Tensors:
        """Returns a step's random tensors, named as in ana_jax. Each pair has its own anchor."""
        batch_size, latent_size = self.spec.batch_size, self.spec.latent_size
        pair_count = len(self._shifted_codes)
        unit_count = sum(self.networks["relation"].hidden_sizes)
        with torch.device(self.device):
            return {
                "latents" if self.is_gan else "noise": torch.randn(batch_size, latent_size),
                "interpolation": torch.rand(batch_size),
                "anchors": torch.randn(pair_count, latent_size),
                "shifts": self._shift_signs * (1 + torch.rand(pair_count)),
                "dropout_mask": torch.rand(pair_count, unit_count) > DROPOUT_RATE,
            }

    def compute_losses(
        self,
        images: Tensor,
        random_inputs: Tensors,
        includes_base: bool,
        is_analogical: bool,
        updates_generator: bool,
    ) -> Tensors:
        """Computes the losses of one step.

        Args:
            images: A uint8 NHWC batch.
            random_inputs: As from `sample_random_inputs`. Consecutive pairs may share an anchor.
            includes_base: Whether to include the VAE or GAN objective.
            is_analogical: Whether to include the analogical loss.
            updates_generator: Whether the generator receives gradients.

        Returns:
            Scalars named as the metrics of ana_jax, with their weighted sum under "loss".
        """
        real = (images.permute(0, 3, 1, 2) / 255).contiguous(memory_format=self._memory_format)
        losses: Tensors = {}
        latents = []
        if includes_base and self.is_gan:
            latents.append(random_inputs["latents"])
        elif includes_base:
            mean, log_variance = self.networks["encoder"](real).chunk(2, 1)
            latents.append(mean + (log_variance / 2).exp() * random_inputs["noise"])
            losses["kl"] = (mean**2 + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        if is_analogical:
            anchors, shifts = random_inputs["anchors"], random_inputs["shifts"]
            shifted = self._repeat_anchors(anchors) + shifts[:, None] * self._shift_directions
            latents += [anchors, shifted]
        with torch.set_grad_enabled(updates_generator):
            logits = self.networks["generator"](torch.cat(latents)).split([len(z) for z in latents])

        total: Any = 0
        if includes_base and self.is_gan:
            total = self._compute_gan_loss(
                2 * real - 1, logits[0].tanh(), random_inputs, updates_generator, losses
            )
        elif includes_base:
            cross_entropy = functional.binary_cross_entropy_with_logits(
                logits[0], real, reduction="sum"
            )
            losses["reconstruction"] = cross_entropy / len(real)
            total = losses["reconstruction"] + self.spec.config.vae.beta * losses["kl"]
        if is_analogical:
            first, second = map(torch.tanh if self.is_gan else torch.sigmoid, logits[-2:])
            pairs = torch.cat([self._repeat_anchors(first), second], 1)
            relation_logits = self.networks["relation"](
                pairs.contiguous(memory_format=self._memory_format), random_inputs["dropout_mask"]
            )
            losses["analogy"] = functional.cross_entropy(relation_logits, self._shifted_codes)
            total = total + self.spec.config.analogy.weight * losses["analogy"]
        return losses | {"loss": total}

    def _compute_gan_loss(
        self,
        real: Tensor,
        generated: Tensor,
        random_inputs: Tensors,
        updates_generator: bool,
        losses: Tensors,
    ) -> Tensor:
        """Returns the weighted sum of the GAN's losses, and adds each one to `losses`."""
        critic, detached = self.networks["critic"], generated.detach()
        real_scores, generated_scores = self._apply_critic(torch.cat([real, detached])).chunk(2)
        losses["wasserstein"] = real_scores.mean() - generated_scores.mean()
        fraction = random_inputs["interpolation"].view(-1, 1, 1, 1)
        interpolated = torch.lerp(detached, real, fraction).requires_grad_()
        (input_gradients,) = torch.autograd.grad(
            critic(interpolated).sum(), interpolated, create_graph=True
        )
        losses["penalty"] = ((input_gradients.flatten(1).norm(dim=1) - 1) ** 2).mean()
        total = self.spec.config.gan.penalty_weight * losses["penalty"] - losses["wasserstein"]
        if not updates_generator:
            return total
        frozen_params = {name: value.detach() for name, value in critic.named_parameters()}
        losses["generator"] = -torch.func.functional_call(critic, frozen_params, generated).mean()
        codes = random_inputs["latents"][:, : self.spec.code_size]
        losses["encoder"] = ((self.networks["encoder"](detached) - codes) ** 2).sum(1).mean() / 2
        return total + losses["generator"] + losses["encoder"]

    def _repeat_anchors(self, anchors: Tensor) -> Tensor:
        pairs_per_anchor = len(self._shifted_codes) // len(anchors)
        return anchors if pairs_per_anchor == 1 else anchors.repeat_interleave(pairs_per_anchor, 0)

    def run_step(self, images: Tensor, updates_generator: bool) -> Tensor:
        """Runs one analogical training step on a uint8 NHWC batch. Returns the last loss."""
        random_inputs = self.sample_random_inputs()
        updates = [(True, True)] if self.is_tuned else [(True, False), (False, True)]
        for includes_base, is_analogical in updates:
            with torch.autocast(
                self.device, torch.bfloat16, self.uses_bfloat16, cache_enabled=False
            ):
                loss = self._compute_step_losses(
                    images, random_inputs, includes_base, is_analogical, updates_generator
                )["loss"]
            loss.backward()
            for optimizer in self.optimizers.values():  # Adam skips weights with no gradient.
                optimizer.step()
                optimizer.zero_grad()
        return loss.detach()
