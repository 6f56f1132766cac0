"""The published recipe in plain eager fp32 torch, with diffusers' schedulers."""

import numpy as np
import torch
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from torch import Tensor, nn

from benchmarks.plain_unet import PlainUNet
from setfleet.core.arrays import Rows
from setfleet.policy.bundle import Bundle
from setfleet.policy.denoisers import ResidualMLP
from setfleet.policy.diffusion import Condition, DiffusionPolicy
from setfleet.policy.hardware import Hardware
from setfleet.policy.schedule import make_scheduler, scheduler_config
from setfleet.policy.weights import load_weights
from setfleet.settings import LearnerSettings


class PlainMLP(nn.Module):
    def __init__(self, layers: ResidualMLP) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, noisy: Tensor, time: Tensor, features: Tensor) -> Tensor:
        layers = self.layers
        components = layers.fade[time] * (layers.cosines @ noisy)
        hidden = layers.entry(torch.cat([components.flatten(1), layers.time(time), features], dim=1))
        for block in layers.blocks:
            hidden = hidden + block(hidden)
        chunk: Tensor = layers.exit(hidden)
        return chunk.view_as(noisy)


class Reference:
    """Starts from a bundle's weights. It shares setfleet's image encoders, which are plain already."""

    def __init__(self, bundle: Bundle, settings: LearnerSettings, device: str = "cpu") -> None:
        self._settings = settings
        policy = DiffusionPolicy(bundle.spec, bundle.settings, Hardware(device))
        load_weights(policy, bundle.weights)
        self.network: nn.Module
        if isinstance(policy.denoiser, ResidualMLP):
            self.network = PlainMLP(policy.denoiser)
        else:
            sizes = bundle.spec.action.size, policy.feature_size
            self.network = PlainUNet(*sizes, bundle.settings.widths, bundle.settings.diffusion_steps)
            self.network.load_state_dict(policy.denoiser.state_dict())
        del policy.denoiser
        self._policy = policy.to(device)
        self.network = self.network.to(device)
        self._ddpm = make_scheduler(bundle.settings)
        self._ddim = DDIMScheduler(**scheduler_config(bundle.settings))
        self._ddim.set_timesteps(bundle.settings.inference_steps)
        self._optimiser = torch.optim.AdamW(
            [*policy.parameters(), *self.network.parameters()],
            settings.learning_rate,
            settings.betas,
            settings.epsilon,
            settings.weight_decay,
        )

    def update(self, windows: Rows, seed: int = 0) -> float:
        """One update of Set-Supervised Diffusion Policy. Returns its loss."""
        policy, copies = self._policy, self._settings.targets_per_window
        generator = torch.Generator(policy.hardware.device).manual_seed(seed)
        condition = policy.condition(windows["observation"], np.random.default_rng(seed)).repeated(copies)
        centre, radius = (policy.tensor(windows[key].repeat(copies, axis=0)) for key in ("centre", "radius"))
        time = torch.randint(len(policy.alpha), (len(centre),), generator=generator, device=centre.device)
        noise = torch.randn(centre.shape, generator=generator, device=centre.device)
        targets = centre
        with torch.no_grad():
            for step in self._ddpm.timesteps[self._ddpm.timesteps <= self._settings.target_time]:
                prediction = self._predict(targets, step, condition)
                stepped = self._ddpm.step(prediction, step, targets, generator, False)[0].clamp(-1, 1)
                inside = (stepped - centre).norm(dim=2) <= radius
                targets = torch.where(inside[..., None], stepped, centre)
        prediction = self._predict(self._ddpm.add_noise(targets, noise, time), time, condition)  # type: ignore[arg-type]
        wanted = noise if policy.settings.prediction == "epsilon" else targets
        loss = (prediction - wanted).square().sum(dim=2).mean()
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        return loss.item()

    @torch.no_grad()
    def sample(self, observations: Rows, noise: Tensor) -> Tensor:
        condition = self._policy.condition(observations)
        chunk = noise.to(self._policy.hardware.device)
        for step in self._ddim.timesteps:
            chunk = self._ddim.step(self._predict(chunk, step, condition), step, chunk, return_dict=False)[0]
        return chunk.cpu()

    def _predict(self, noisy: Tensor, time: Tensor, condition: Condition) -> Tensor:
        time = time.to(noisy.device).expand(len(noisy))
        if self._policy.settings.anchored:
            noisy = noisy - self._policy.alpha[time, None, None] * condition.anchor
        prediction: Tensor = self.network(noisy, time, condition.features)
        return condition.anchor + prediction if self._policy.settings.anchored else prediction
